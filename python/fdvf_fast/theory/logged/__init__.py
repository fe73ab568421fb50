"""This package computes the theory's quantities over the paths that a log holds."""
