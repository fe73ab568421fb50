"""Shards of a log, in memory, on disk or on workers."""
