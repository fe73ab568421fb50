"""From logs and policies to validated, coded shards."""
