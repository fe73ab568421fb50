"""The estimators of Zhang & Jiang (2024), Eq. 5 and Eq. 13, for linear and finite classes."""
