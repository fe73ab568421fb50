"""From a dataset and methods to results: scheduling, shared checks, and wording."""
