"""This package holds what an evaluation returns, and shows it."""
