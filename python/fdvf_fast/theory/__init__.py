"""This package computes Zhang & Jiang's theory (arXiv:2402.14703) for a given model."""

from fdvf_fast.theory.logged_matrices import count_matrices
from fdvf_fast.theory.problem import Problem
from fdvf_fast.theory.rates import error_rates

__all__ = ["Problem", "count_matrices", "error_rates"]
