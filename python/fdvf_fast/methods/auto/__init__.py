"""The default method, which lets the log choose among the others."""
