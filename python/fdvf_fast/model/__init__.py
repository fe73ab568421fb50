"""This package holds known models with hidden state: their values, simulator and file format."""
