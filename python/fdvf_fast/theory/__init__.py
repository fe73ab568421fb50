"""This package computes Zhang & Jiang's theory (arXiv:2402.14703) for a given model."""

from fdvf_fast.theory.coefficients import error_rates
from fdvf_fast.theory.matrices import count_matrices
from fdvf_fast.theory.problem import Problem

__all__ = ["Problem", "count_matrices", "error_rates"]
