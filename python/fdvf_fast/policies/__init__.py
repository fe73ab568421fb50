"""Policies as users give them, and their tables over a log's cells."""
