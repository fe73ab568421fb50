"""The answers of release 0.1.0 still hold, and the results that it stored still open."""

import copy
import io
import json
import pickle

import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from released_cases import CASES, HERE, case
from released_results import results, rows

import fdvf_fast as ff
from estimates import codes
from fdvf_fast.stored import VERSION, restore

RECORDED = json.loads((HERE / "answers.json").read_text())
NEW_CODES = {
    # Pooled minimax now tests for a hidden state too.
    20: {"hidden_state"},
    # Much of these values lies past the log's last step.
    69: {"horizon_past_log"},
    185: {"horizon_past_log"},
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
    return [at for key in keys for at in differences(found[key], recorded[key], f"{path}/{key}")]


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


def as_json(result):
    return json.loads(json.dumps(result.to_dict()))


@pytest.mark.parametrize("name", ["estimate", "segments", "tree", "table"])
def test_what_the_second_release_pickled_opens_whole(name, tmp_path):
    opened = pickle.loads((HERE / "f90b577" / f"{name}.pickle").read_bytes())
    recorded = json.loads((HERE / "f90b577" / f"{name}.json").read_text())
    for result in opened, pickle.loads(pickle.dumps(opened)):
        assert differences(as_json(result), recorded) == []
        assert "episodes" in repr(result) and "episodes" in result._repr_html_()
        assert labels(result.plot, **({"reward": "cost"} if name == "segments" else {}))
    if name != "estimate":
        assert "reward" in opened.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["tree", "table"])
def test_a_policy_of_the_second_release_chooses_as_it_did(name, tmp_path):
    fit, later = pickle.loads((HERE / "f90b577" / f"{name}.pickle").read_bytes()), rows(seed=1)
    pro = pl.col("plan") == "pro"
    sells = {
        "tree": (pro & (pl.col("x") > -0.04)).cast(float),
        "table": pl.when("high").then(pro.cast(float)).otherwise(0.5 * ~pro),
    }[name]
    assert later.select((fit.to_expr("sell") == sells).all(ignore_nulls=False)).item()
    assert not fit.keeps_logging and "'sell'" in fit.to_sql()
    policies = {
        "by hand": ff.Policy(probabilities={"sell": sells, "wait": 1 - sells}),
        "pickled": fit.policy,
        "saved then": HERE / "f90b577" / f"{name}_policy.json",
        "pickled alone": pickle.loads((HERE / "f90b577" / f"{name}_policy.pickle").read_bytes()),
        "saved now": fit.save(tmp_path / "policy.json"),
    }
    values = ff.compare(ff.Logs(later, observation="plan"), policies, ["pdis"]).to_polars()["value"]
    assert values.to_list() == pytest.approx([values[0]] * len(policies))


class OnlyRestoring(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("fdvf_fast.stored", "restore")
        return restore


def test_results_pickle_as_plain_data():
    by_candidates = ff.evaluate(*case(23)[0])
    assert isinstance(by_candidates.diagnostics.details["ranking"], pl.DataFrame)
    for result in (*results().values(), by_candidates):
        for opened in OnlyRestoring(io.BytesIO(pickle.dumps(result))).load(), copy.copy(result):
            assert type(opened) is type(result)
            assert (opened.to_dict(), repr(opened)) == (result.to_dict(), repr(result))


def test_a_result_from_a_later_release_is_refused(stored):
    _, (kind, _, packed) = stored.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="upgrade"):
        restore(kind, VERSION + 1, packed)


@pytest.mark.parametrize("garbage", [b"\x00", b"\xc1"])
def test_a_result_opens_though_polars_misreads_its_expression(garbage):
    expression = (pl.col("x") > 0).alias("x")
    fit = ff.learn(ff.Logs(rows(), observation=["plan", expression]), method="pdis")
    written = expression.meta.serialize()
    opened = pickle.loads(pickle.dumps(fit).replace(written, garbage * len(written)))
    assert opened.gain == fit.gain
    with pytest.raises(ff.InputError, match="cannot work out"):
        opened.to_expr()
