"""This package checks the values of whole episodes, and codes them as shards."""
