"""The threads that run shards."""

import threading

import pytest

from fdvf_fast.threads import ordered_map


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
