"""This package computes Zhang & Jiang's theory (arXiv:2402.14703) for a given model."""

from fdvf_fast.theory.coefficients import Coverage
from fdvf_fast.theory.functions import FutureFunction, HistoryFunction
from fdvf_fast.theory.logged_matrices import Matrices, count_matrices
from fdvf_fast.theory.matrices import PathMatrix
from fdvf_fast.theory.moments import SecondMoments
from fdvf_fast.theory.problem import Problem
from fdvf_fast.theory.rates import error_rates
from fdvf_fast.theory.residuals import ClassCoverage, Residuals

__all__ = [
    "ClassCoverage",
    "Coverage",
    "FutureFunction",
    "HistoryFunction",
    "Matrices",
    "PathMatrix",
    "Problem",
    "Residuals",
    "SecondMoments",
    "count_matrices",
    "error_rates",
]
