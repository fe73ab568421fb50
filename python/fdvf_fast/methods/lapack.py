"""SciPy's LAPACK, called through its C interface: the Python wrappers hold the interpreter lock,
which would stop every other thread for the length of a solve."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas, cython_lapack

from fdvf_fast.arrays import Floats, Integers

Argument = bytes | int | float | NDArray[Any]

_WORK_PER_ROW = 64


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    capsule = (vars(cython_lapack)["__pyx_capi__"] | vars(cython_blas)["__pyx_capi__"])[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


@cache
def _integer() -> type[ctypes.c_int32] | type[ctypes.c_int64]:
    """This build's integer: a narrow one leaves half of a wide output unwritten."""
    version = [ctypes.c_int64(-1) for _ in range(3)]
    _routine("ilaver", 3)(*map(ctypes.byref, version))
    return ctypes.c_int64 if 0 <= version[0].value < 1 << 16 else ctypes.c_int32


def _call(name: str, *arguments: Argument) -> None:
    """Arrays must be in Fortran's order; numbers go by reference."""
    _routine(name, len(arguments))(*map(_pointer, arguments))


def _pointer(argument: Argument) -> object:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    if isinstance(argument, int):
        return ctypes.byref(_integer()(argument))
    return argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_double(argument))


def _writable(matrix: Floats) -> Floats:
    return np.require(matrix, np.float64, ["F_CONTIGUOUS", "WRITEABLE", "ALIGNED"])


def _square(matrix: Floats) -> int:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Expected a square matrix, not one of shape {matrix.shape}.")
    return len(matrix)


def pivoted_cholesky(symmetric: Floats, tolerance: float) -> tuple[Floats, Integers]:
    """U and the rows kept, with symmetric[kept][:, kept] = UᵀU. Only U's upper triangle counts.

    It may overwrite its input.
    """
    size, factor = _square(symmetric), _writable(symmetric.T)
    pivots, (rank, info) = np.zeros(size, _integer()), np.zeros((2, 1), _integer())
    work = np.empty(2 * size)
    _call("dpstrf", b"U", size, factor, max(size, 1), pivots, rank, float(tolerance), work, info)
    return factor[: rank[0], : rank[0]], pivots[: rank[0]].astype(np.int64) - 1


def divide_by_triangle(
    upper: Floats, matrix: Floats, *, transposed: bool = False, on_right: bool = False
) -> Floats:
    """U⁻¹·matrix or matrix·U⁻¹, with Uᵀ for U if `transposed`. It may overwrite `matrix`."""
    size, out = _square(upper), _writable(matrix)
    rows, columns = out.shape
    if size != (columns if on_right else rows):
        raise ValueError(f"A triangle of size {size} cannot divide a matrix of shape {out.shape}.")
    if out.size:
        flags = b"R" if on_right else b"L", b"U", b"T" if transposed else b"N", b"N"
        _call("dtrsm", *flags, rows, columns, 1.0, _writable(upper), size, out, rows)
    return out


def eigenpairs_above(symmetric: Floats, bound: float) -> tuple[Floats, Floats]:
    """The eigenvalues above `bound`, largest first, and their vectors; none if an entry is NaN."""
    size, ceiling = _square(symmetric), float(np.abs(symmetric).sum()) + 1
    if not bound < ceiling < np.inf or size == 0:
        return np.empty(0), np.empty((size, 0))
    values, vectors = np.empty(size), np.empty((size, size), order="F")
    found, info = np.zeros((2, 1), _integer())
    work, (support, counts) = np.empty(_WORK_PER_ROW * size), np.empty((2, 10 * size), _integer())
    problem = b"V", b"V", b"L", size, np.array(symmetric.T, np.float64, order="F"), size
    results = found, values, vectors, size, support
    space = work, len(work), counts, len(counts)
    _call("dsyevr", *problem, float(bound), ceiling, 0, 0, 0.0, *results, *space, info)
    if info[0]:
        # Inverse iteration can fail on a tight cluster, which the full decomposition survives.
        values, vectors = np.linalg.eigh(symmetric)
        return values[values > bound][::-1], vectors[:, values > bound][:, ::-1]
    return values[: found[0]][::-1], vectors[:, : found[0]][:, ::-1]
