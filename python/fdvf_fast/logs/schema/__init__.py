"""This package settles which column plays which part, before any row is read."""
