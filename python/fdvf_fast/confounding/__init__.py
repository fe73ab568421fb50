"""What causes that the log lacks may have done to an estimate without logged propensities."""
