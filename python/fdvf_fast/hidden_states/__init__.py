"""Fitting a hidden-state model to logs, and filtering with one."""
