import io
import re
import subprocess
import sys
import threading

import pytest
from surface_cases import SUPPORT, log

import fdvf_fast as ff
from fdvf_fast import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def drawn(monkeypatch, stream, wanted, delay=0.0):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    ff.compare(log(), {"a": SUPPORT}, [ff.FDVF(ff.Lags(1, 1)), "wpdis"], progress=wanted)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stream", "wanted"), [(Terminal, None), (Notebook, None), (io.StringIO, True)]
)
@pytest.mark.usefixtures("unaudited")
def test_it_counts_passes_and_then_clears(monkeypatch, stream, wanted):
    text = drawn(monkeypatch, stream(), wanted)
    assert re.search(r", pass [3-9]\]", text.split("Estimating by fdvf, wpdis")[-1])
    assert text.endswith("\r") and "\n" not in text


@pytest.mark.parametrize(("stream", "wanted"), [(io.StringIO, None), (Terminal, False)])
def test_it_is_silent_when_piped_or_unwanted(monkeypatch, stream, wanted):
    assert drawn(monkeypatch, stream(), wanted) == ""


def test_it_is_silent_on_short_work(monkeypatch):
    assert drawn(monkeypatch, Terminal(), None, delay=3600) == ""


def test_it_changes_no_result():
    shown, hidden = (ff.evaluate(log(), SUPPORT, "fdvf", progress=on) for on in (True, False))
    assert shown == hidden


def test_its_thread_ends_with_an_error():
    with pytest.raises(ff.InputError, match="reward"):
        ff.evaluate(log().drop("reward"), SUPPORT, progress=True)
    assert not any("_draw" in thread.name for thread in threading.enumerate())


def test_other_settings_are_refused():
    with pytest.raises(ff.InputError, match="progress must be"):
        ff.evaluate(log(), SUPPORT, progress="yes")


def test_importing_the_package_loads_no_drawing_library():
    code = "import sys, fdvf_fast.cli.main; print({'tqdm', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
