"""Every check of a log, a policy and an estimate."""
