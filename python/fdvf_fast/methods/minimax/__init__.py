"""This package holds Zhang & Jiang's two minimax estimators, over linear and finite classes."""
