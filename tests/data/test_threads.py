"""The threads that run shards."""

import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from fdvf_fast.engine.tasks import aside, run, together, unless_refused
from fdvf_fast.errors import InputError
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


def interrupt_at(count):
    """A tracer that raises on entering a function, as Ctrl-C can, after so many others."""
    calls = itertools.count()

    def trace(frame, event, argument):
        if next(calls) == count and frame.f_code.co_name != "ordered_map":
            raise KeyboardInterrupt

    return trace


def test_an_interrupt_at_any_call_leaves_the_threads_working(monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")
    both, tracer, interrupts = threading.Barrier(2, timeout=60), sys.gettrace(), 0
    for count in range(100):
        assert sorted(ordered_map(lambda _: both.wait(), range(2))) == [0, 1]
        try:
            sys.settrace(interrupt_at(count))
            list(ordered_map(abs, range(6)))
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.settrace(tracer)
    assert interrupts > 10


def test_a_map_that_is_left_unfinished_lets_the_process_end():
    code = (
        "import time; from fdvf_fast.threads import ordered_map;"
        "held = ordered_map(time.sleep, [0.1] * 5); next(held); time.sleep(0.05)"
    )
    environment = os.environ | {"RAYON_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", code], env=environment, timeout=60).returncode == 0


def test_work_aside_shares_the_threads_and_a_refusal_reaches_its_own_task(monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")
    meeting = threading.Barrier(2, timeout=30)

    def met():
        meeting.wait()
        return np.geterr()["over"]

    def refuse():
        raise InputError("refused")

    with np.errstate(over="ignore"):
        found = run(together(unless_refused(aside(work)) for work in (met, met, refuse)))
    assert found == ["ignore", "ignore", None]
