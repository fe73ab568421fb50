"""The answers of release 0.1.0 still hold, and the results that it stored still open."""

import json
import pickle

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from released_cases import CASES, HERE, case

import fdvf_fast as ff
from estimates import codes

RECORDED = json.loads((HERE / "answers.json").read_text())
NEW_CODES = {
    # Pooled minimax now tests for a hidden state too.
    20: {"hidden_state"},
}


def assert_same_codes(number, found, recorded):
    assert found == set(recorded) | NEW_CODES.get(number, set())


def stderr_tolerance(method):
    """As a share of the standard error."""
    minimax = isinstance(method, ff.Minimax | ff.WeightedMinimax)
    if minimax and method.stationary:
        # The mean squared ratio behind its bias allowance is now over all rows.
        return 1e-3
    if minimax and isinstance(method.features, ff.Windows):
        # Conjugate gradients stop short of the solution, at a place that rounding moves.
        return 1e-4
    return 1e-6


@pytest.mark.parametrize("number", range(CASES))
def test_a_recorded_answer_holds(number):
    (logs, target, method), keywords = case(number)
    if RECORDED[number] is None:
        with pytest.raises(ff.InputError):
            ff.evaluate(logs, target, method, **keywords)
        return
    estimate = ff.evaluate(logs, target, method, **keywords)
    value, stderr, upper, *recorded = RECORDED[number]
    assert estimate.value == pytest.approx(value, abs=1e-6 * stderr + 1e-12)
    assert estimate.stderr == pytest.approx(stderr, rel=stderr_tolerance(method), abs=1e-12)
    assert estimate.interval[1] == pytest.approx(upper, abs=2e-2 * stderr + 1e-12)
    assert_same_codes(number, codes(estimate), recorded)


@pytest.fixture
def stored():
    return pickle.loads((HERE / "comparison.pickle").read_bytes())


def differences(found, recorded, path=""):
    """The places at which they differ. `found` may have further keys."""
    if isinstance(recorded, dict) and isinstance(found, dict) and set(recorded) <= set(found):
        keys = list(recorded)
    elif isinstance(recorded, list) and isinstance(found, list) and len(found) == len(recorded):
        keys = range(len(recorded))
    else:
        # The intervals of differences are worked out anew, by whatever SciPy is installed.
        close = isinstance(recorded, float) and found == pytest.approx(recorded, rel=1e-9, abs=0)
        return [] if close or found == recorded else [path]
    return [own for key in keys for own in differences(found[key], recorded[key], f"{path}/{key}")]


def test_the_comparison_of_records_allows_new_keys_and_nothing_else():
    recorded = {"a": [{"b": 1.0}], "c": None}
    assert differences({"a": [{"b": 1.0, "new": 2}], "c": None}, recorded) == []
    assert differences({"a": [{"b": 1.001}], "c": 0}, recorded) == ["/a/0/b", "/c"]
    assert differences({"a": [{}], "c": None}, recorded) == ["/a/0"]
    assert differences({"a": [], "c": None}, recorded) == ["/a"]


def test_a_stored_comparison_gives_what_it_gave(stored):
    recorded = json.loads((HERE / "comparison.json").read_text())
    assert differences(json.loads(json.dumps(stored.to_dict())), recorded) == []
    assert stored.to_polars()["value"].to_list() == [e["value"] for e in recorded["estimates"]]


def test_a_stored_comparison_prints_and_reports(stored, tmp_path):
    page = stored.report(tmp_path / "report.html").read_text("utf-8")
    for text in repr(stored), stored._repr_html_(), page:
        assert all(word in text for word in ("first", "second", "cost", "worse"))
    assert "<svg" in page or "<img" in page
    for estimate in stored:
        assert estimate.policy in repr(estimate) and estimate.policy in estimate._repr_html_()
        assert "episodes" in repr(estimate.diagnostics)


def labels(plot, *arguments, **keywords):
    axes = plot(*arguments, ax=Figure().subplots(), **keywords)
    axes.figure.draw_without_rendering()
    assert axes.has_data()
    return " ".join(label.get_text() for label in axes.findobj(Text))


def test_a_stored_comparison_plots(stored):
    for kind in "values", "differences":
        assert "second" in labels(stored.plot, kind, reward="cost")
    assert "fqe" in labels(stored.estimate("first", "auto", "reward").plot, "ladder")
