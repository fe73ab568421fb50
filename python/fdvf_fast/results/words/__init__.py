"""This package says in sentences and tables what a result holds."""
