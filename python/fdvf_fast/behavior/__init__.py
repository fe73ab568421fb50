"""The logging policy: what it could see, and its propensities where the log has none."""
