import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from surface_cases import (
    CAUTION,
    DOUBT,
    LADDER,
    PROMOTE,
    SUPPORT,
    UNIFORM,
    comparison,
    estimate,
    log,
)

import fdvf_fast as ff
from fdvf_fast.results.estimate import LogSummary
from fdvf_fast.wording import Terms, noun_in, number, shortened, width


@pytest.fixture(scope="module")
def compared():
    rewards = {"revenue": "reward", "usage": "observation"}
    targets = {"support": SUPPORT, "promote": PROMOTE}
    return ff.compare(log(), targets, ["fdvf", "wdr"], rewards=rewards, horizon=5, discount=0.9)


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (12.34567, 0.0234, "12.346"),
        (1234567.8, 2345.0, "1,234,568"),
        (0.0030086, 0.00077, "0.00301"),
        (-0.0001, 0.5, "0.00"),
        (3.21e-12, 1e-13, "3.21e-12"),
        (4.56e40, 3e39, "4.56e+40"),
        (0.0, 1e-20, "0.0e+00"),
        (2.5, 0.0, "2.5"),
        (2.5, np.nan, "2.5"),
        (np.inf, 1.0, "inf"),
        (np.nan, 1.0, "n/a"),
    ],
)
def test_numbers_show_the_digits_that_their_error_supports(value, stderr, text):
    assert number(value, stderr) == text


def test_long_labels_keep_both_ends():
    assert shortened("policy " + "x" * 90 + " v2", 15) == "policy …xxxx v2"
    assert width(shortened("方" * 40, 15)) <= 15


@pytest.mark.parametrize(
    ("summary", "text"),
    [
        (
            LogSummary(9, 30, 1, 5, 0),
            "9 episodes of 1 to 5 steps; the short ones were taken to have ended",
        ),
        (LogSummary(9, 45, 5, 5, 0), "9 episodes of 5 steps; all were taken to have ended"),
        (LogSummary(9, 45, 5, 5, 0, True), "9 episodes of 5 steps within the horizon"),
        (LogSummary(9, 45, 5, 5, 9), "9 episodes of 5 steps; 9 were cut off"),
        (
            LogSummary(9, 30, 1, 5, 2),
            "9 episodes of 1 to 5 steps; 2 were cut off; "
            "the other short ones were taken to have ended",
        ),
    ],
)
def test_the_log_summary_says_what_became_of_short_episodes(summary, text):
    assert str(summary) == text


def test_every_summary_states_the_log_and_the_question(compared):
    for result in compared, compared.estimate("support", "wdr", "revenue"):
        for text in repr(result), str(result), result._repr_html_():
            assert "3,000 episodes of 5 steps within the horizon" in text
            assert "first 5 steps" in text and "0.9" in text


def test_an_unreliable_estimate_says_so_before_its_number():
    text = str(estimate("new", 2.0, warnings=[CAUTION, DOUBT]))
    assert text.startswith("UNRELIABLE new: 2.00 (95% interval 1.80 to 2.20")
    assert "[made_up] Something is wrong. Mend it." in text and "[mild]" in text
    assert "UNRELIABLE" not in str(estimate("new", 2.0, warnings=[CAUTION]))


def test_labels_cannot_steer_a_terminal_or_a_notebook():
    result = comparison([estimate("\x1b[2J<img src=x>\n", 2.0, warnings=[DOUBT])])
    assert "\x1b" not in str(result) and r"\x1b[2J<img src=x>\n" in str(result)
    assert "<img" not in result._repr_html_() and "&lt;img src=x&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("by_method", "verdict"),
    [
        ([[estimate("a", 2.0)]], "better"),
        ([[estimate("a", 0.0)]], "worse"),
        ([[estimate("a", 1.1)]], "no clear difference"),
        ([[estimate("a", 2.0, warnings=[CAUTION])]], "better"),
        ([[estimate("a", 2.0, warnings=[DOUBT])]], "no verdict"),
        ([[estimate("a", 2.0, np.nan)]], "no verdict"),
        ([[estimate("a", np.nan)]], "no verdict"),
        ([[estimate("a", 2.0)], [estimate("a", 0.0, method="dr")]], "no verdict"),
        ([[estimate("a", 2.0)], [estimate("a", 0.0, 5.0, method="dr")]], "better"),
        ([[estimate("a", 2.0)], [estimate("a", 0.0, 0.1, [DOUBT], "dr")]], "better"),
        ([[estimate("a", 2.0, 0.1, [DOUBT])], [estimate("a", 2.0, method="dr")]], "no verdict"),
    ],
)
def test_verdicts(by_method, verdict):
    (decision,) = comparison(*by_method).to_dict()["decisions"]
    assert decision["verdict"] == verdict
    assert (decision["obstacle"] is None) == (verdict != "no verdict")


def test_an_unreliable_baseline_gives_no_verdict():
    result = comparison([estimate("a", 2.0), estimate("b", 0.0, warnings=[DOUBT])])
    assert [each["verdict"] for each in result.to_dict("b")["decisions"]] == ["no verdict"]


def test_the_logging_policy_does_not_beat_itself():
    for method in "is", "wis", "pdis", "wpdis":
        (decision,) = ff.compare(log(), {"same": UNIFORM}, [method]).to_dict()["decisions"]
        assert decision["verdict"] == "no clear difference"


def test_one_estimate_is_found_by_name(compared):
    found = compared.estimate("promote", "wdr", "usage")
    assert (found.policy, found.method, found.reward) == ("promote", "wdr", "usage")
    assert found in list(compared) and len(compared) == 8
    returns = log().filter(log()["step"] < 5)
    mean = (returns["reward"] * 0.9 ** returns["step"]).sum() / 3000
    assert compared.estimate("logging policy", "wdr", "revenue").value == pytest.approx(mean)
    with pytest.raises(ff.InputError, match="Say which method"):
        compared.estimate("promote", reward="usage")
    with pytest.raises(ff.InputError, match=r"'other' is not among \['support', 'promote'"):
        compared.estimate("other", "wdr", "usage")


def test_methods_keep_the_names_that_they_were_asked_by():
    short = ff.FDVF(ff.Lags(1, 1))
    result = ff.compare(log(), {1: SUPPORT}, ["fdvf", short])
    assert result.to_polars()["method"].to_list() == ["fdvf", repr(short)]
    assert result.estimate(1, "fdvf").policy == "1"


@pytest.mark.parametrize("targets", [{"logging policy": SUPPORT}, {1: SUPPORT, "1": PROMOTE}])
def test_clashing_policy_names_are_refused(targets):
    with pytest.raises(ff.InputError, match="name"):
        ff.compare(log(), targets, ["wpdis"])


def test_results_survive_json_and_pickle(compared):
    written = json.loads(json.dumps(compared.to_dict(), allow_nan=False))
    assert [each["value"] for each in written["estimates"]] == [each.value for each in compared]
    assert written["differences"] == compared.differences().to_dicts()
    copy = pickle.loads(pickle.dumps(compared))
    assert list(copy) == list(compared) and copy.to_dict() == compared.to_dict()


def test_the_default_method_survives_json_and_pickle():
    found = ff.evaluate(log(), SUPPORT)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["method"] == "auto"
    assert str(pickle.loads(pickle.dumps(found)).diagnostics) == str(found.diagnostics)


def test_json_has_no_nan():
    written = estimate("a", np.inf, np.nan, table=np.array([1.0, np.nan])).to_dict()
    assert (written["value"], written["stderr"]) == ("inf", None)
    assert written["diagnostics"]["details"]["table"] == [1.0, None]


def test_the_ladder_is_a_frame():
    diagnostics = estimate("a", 2.0, ladder=LADDER, choice="The second won.").diagnostics
    assert diagnostics.ladder.to_dicts() == LADDER
    for text in repr(diagnostics), diagnostics._repr_html_():
        assert "It exploded." in text and "The second won." in text
    assert estimate("a", 2.0).diagnostics.ladder.shape == (0, 5)


def test_numpy_settings_print_like_plain_ones():
    found = ff.evaluate(log(), SUPPORT, "wdr", horizon=np.int64(3), level=np.float32(0.9))
    assert "90% interval" in str(found) and "3 steps within the horizon" in str(found)


def test_a_baseline_is_the_default_of_every_later_call():
    targets = {"support": SUPPORT, "promote": PROMOTE}
    plain = ff.compare(log(), targets, ["wpdis"])
    based = pickle.loads(pickle.dumps(ff.compare(log(), targets, ["wpdis"], baseline="promote")))
    assert based.to_dict() == plain.to_dict("promote") != plain.to_dict()
    assert based.to_dict("logging policy") == plain.to_dict()
    assert based.differences().equals(plain.differences("promote"))
    assert based.sample_size(0.1).equals(plain.sample_size(0.1, baseline="promote"))
    assert "Against promote" in str(based)
    with pytest.raises(ff.InputError, match="baseline 'other' is not among"):
        ff.compare("never read.csv", targets, baseline="other")


def test_a_sample_is_planned_for_one_metric_against_any_baseline(compared):
    planned = compared.sample_size(0.1, baseline="promote", reward="usage")
    assert planned.select("policy", "reward").rows() == [("support", "usage")]
    result = comparison([estimate("a", 2.0, 0.1), estimate("b", 2.0, 0.1)])
    against_b, against_log = result.sample_size(1, baseline="b"), result.sample_size(1)
    assert 1.4 < against_b["episodes"][0] / against_log["episodes"][0] < 2


@pytest.mark.parametrize(
    ("margin", "verdict"), [(-0.5, "better"), (-0.9, "short of margin"), (-2, "short of margin")]
)
def test_a_negative_margin_asks_for_an_improvement(margin, verdict):
    (group,) = comparison([estimate("a", 2.0), estimate("b", 1.0), estimate("c", 0.0)])._groups
    result = ff.Comparison([replace(group, margin=margin)])
    assert result.verdicts()["verdict"].to_list() == [verdict, "no clear difference", "worse"]
    assert result.rank()["passes"].to_list() == [verdict == "better", False, False]
    assert ("is the one to try" in str(result)) is (verdict == "better")
    assert ("More episodes would" in str(result)) is (margin == -0.9)


def test_printed_gains_are_differences_of_printed_values():
    logged = estimate("logging policy", 1.044, 0.2, method="logged mean")
    text = str(comparison([estimate("a", 2.088), estimate("b", 3.04, 4.0)], logged=logged))
    rows = {tuple(line.split()[:2]): line.split() for line in text.splitlines()}
    assert rows["logging", "policy"][4] == "1.04"
    assert rows["a", "auto"][2] == "2.08" and ("a", "+1.04") in rows
    assert rows["b", "auto"][2] == "3.04" and ("b", "+2.00") in rows


def test_the_rank_and_the_headline_agree():
    first = [estimate("a", 2.0), estimate("b", 9.0), estimate("c", 3.0, 5.0)]
    second = [replace(e, method="dr", value=2.0) for e in first]
    result = comparison(first, second)
    assert result.rank()["policy"].to_list() == ["c", "a", "b"]
    assert str(result).startswith("a is better") and "c may gain more" in str(result)


@pytest.mark.parametrize(
    ("column", "noun"),
    [
        ("customer_id", "customer"),
        ("PatientID", "patient"),
        ("userid", "user"),
        ("weeks", "week"),
        ("visit no", "visit"),
        ("class", "class"),
        *((name, None) for name in ("id", "t", "date", "days_since_signup", "<b>", "顧客")),
    ],
)
def test_a_column_s_name_gives_a_noun_or_none(column, noun):
    assert noun_in(column) == noun


def test_general_words_give_way_to_the_log_s():
    prose = "Episodes end after {steps} steps in an episode, or a step; pass step=None."
    assert Terms("company", "hour")(prose) == (
        "Companies end after {steps} hours in a company, or an hour; pass step=None."
    )
    assert Terms()(prose) == prose
