"""This package reads a log, checks it, and codes it as shards."""
