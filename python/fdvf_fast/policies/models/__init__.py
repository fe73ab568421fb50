"""This package makes a policy of a fitted model or of a function."""
