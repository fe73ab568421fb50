"""This package draws charts and writes the HTML report."""
