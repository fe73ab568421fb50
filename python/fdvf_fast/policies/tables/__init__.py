"""This package makes a policy of an array, a frame or a file."""
