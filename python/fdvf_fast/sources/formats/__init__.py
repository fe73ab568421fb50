"""Opening one file of each format as a table."""
