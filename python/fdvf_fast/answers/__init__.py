"""This package runs the methods on a dataset, checks their fits, and assembles the results."""
