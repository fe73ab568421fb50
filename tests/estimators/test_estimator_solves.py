"""The dense solves, and the threads that run them."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdvf_fast.methods.gram import Gram
from fdvf_fast.methods.identify import Identification, Whitener
from fdvf_fast.methods.lapack import divide_by_triangle, eigenpairs_above
from fdvf_fast.threads import ordered_map


@given(seed=st.integers(0, 999), width=st.integers(1, 40), rank=st.integers(0, 40))
def test_a_whitener_finds_an_orthonormal_basis(seed, width, rank):
    random = np.random.default_rng(seed)
    features = random.normal(size=(200, rank)) @ random.normal(size=(rank, width))
    features *= 10.0 ** random.integers(-6, 6, width)
    gram = features.T @ features
    whitener = Whitener.of(gram)
    assert whitener.rank == min(rank, width)
    basis = features @ whitener.unwhiten(np.eye(whitener.rank))
    np.testing.assert_allclose(basis.T @ basis, np.eye(whitener.rank), atol=1e-6)
    np.testing.assert_allclose(whitener.whiten(features.T), basis.T, atol=1e-6)
    np.testing.assert_array_equal(gram, features.T @ features)


@pytest.mark.parametrize("strong", [0, 5, 12, 13, 55, 60])
def test_every_strong_direction_is_identified(strong):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 60)))[0]
    correlations = np.where(np.arange(60) < strong, 0.9, 0.0)
    found = Identification.of(Gram(np.eye(60), turn * correlations, np.eye(60), 1e5))
    np.testing.assert_allclose(found.correlations, correlations[:strong], rtol=1e-12)


def test_bad_matrices_never_reach_lapack():
    assert eigenpairs_above(np.full((3, 3), np.nan), 0.1)[1].shape == (3, 0)
    with pytest.raises(ValueError, match="size 3"):
        divide_by_triangle(np.eye(3), np.ones((4, 2)))


def test_ordered_map_keeps_order_and_raises_the_first_error(monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")
    assert list(ordered_map(abs, range(0, -500, -1))) == list(range(500))
    later_failed = threading.Event()

    def fail(item):
        if item == 0:
            assert later_failed.wait(30)
        later_failed.set()
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        list(ordered_map(fail, range(9)))
