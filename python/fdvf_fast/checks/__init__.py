"""Typed findings about a fit, and the warnings that they become."""
