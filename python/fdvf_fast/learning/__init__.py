"""Learning a better policy from the log."""
