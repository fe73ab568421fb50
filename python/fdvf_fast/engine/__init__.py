"""Tally, moments and influence: the passes that all methods share, and their schedule."""
