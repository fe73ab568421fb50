"""The second explanation of a log without propensities, and the size of what nothing can see."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from ward import ALWAYS, compared, gain_of_always, ward

import fdvf_fast as ff
from fdvf_fast.cli.main import main


def codes(result):
    return {notice.code for estimate in result for notice in estimate.warnings}


def test_the_interval_holds_both_answers_where_the_staff_saw_the_illness():
    log = ward(700, sees=2.5).with_columns(
        few=pl.when(pl.col("episode") < 60).then(pl.lit("few")).otherwise(pl.lit("most"))
    )
    result, truth = compared(log, by="few"), gain_of_always(log)
    whole, few, most = result.verdicts().to_dicts()
    details = result.estimate("always").diagnostics.details
    assert details["adjusted_gain"] < truth - 4
    assert details["hidden_state_gain"] == pytest.approx(truth, abs=1.5)
    for row in whole, most:
        assert row["lower"] < details["adjusted_gain"] < truth < row["upper"] < truth + 2.5
    assert few["verdict"] == "no verdict"
    assert "acted on a hidden state" in " ".join(str(result).split("\n\n")[0].split())


def test_a_habit_is_not_taken_for_a_hidden_state():
    result = compared(ward(700, habit=2.0))
    assert "hidden_state_seen" not in codes(result)
    assert result.verdicts()["verdict"].item() == "better"


@pytest.fixture(scope="module")
def whimsical():
    log = ward(3000, 1, whim=0.3)
    return log, compared(log, {"always": ALWAYS, "never": ff.Policy(action=pl.lit(0))})


def test_the_bound_is_that_of_the_true_weights_and_residuals(whimsical):
    log, result = whimsical
    inputs = np.column_stack([np.ones(log.height), log["reading", "age", "action"]])
    spread = np.sqrt(np.linalg.lstsq(inputs, log["reward"])[1][0] / log.height)
    scale = spread * np.sqrt(np.mean(2 + 2 * np.cosh(0.5 * log["age"].to_numpy())))
    plain, bounds = result.verdicts("never"), result.sensitivity(0.36, "never")
    assert (bounds["upper"] - plain["upper"]).item() == pytest.approx(0.45 * scale, rel=0.05)
    assert (plain["lower"] - bounds["lower"]).item() == pytest.approx(0.45 * scale, rel=0.05)


def test_the_robustness_takes_an_end_of_the_interval_to_zero(whimsical):
    _, result = whimsical
    table = result.sensitivity()
    assert table.columns == [
        *("policy", "reward", "robustness", "lower", "upper", "benchmark", "benchmark_strength")
    ]
    for row, end in enumerate(("lower", "upper")):
        assert result.sensitivity(table["robustness"][row])[end][row] == pytest.approx(0, abs=1e-9)
    assert table.equals(result.sensitivity(table["benchmark_strength"][0]))
    assert table.equals(pickle.loads(pickle.dumps(result)).sensitivity())


def test_the_benchmark_is_what_leaving_the_column_out_costs(whimsical):
    log, result = whimsical

    def left(outcome, *columns):
        return np.linalg.lstsq(np.column_stack([np.ones(log.height), log[columns]]), log[outcome])[
            1
        ]

    outcome = 1 - left("reward", "action", "reading", "age") / left("reward", "action", "reading")
    action = 1 - left("action", "reading", "age") / left("action", "reading")
    *_, name, strength = result.sensitivity().row(0)
    assert name == "age"
    assert strength**2 / (1 - strength) == pytest.approx(outcome * action / (1 - action), rel=0.1)


def test_bounds_at_a_whims_strength_hold_the_truth_over_steps():
    log = ward(800, 4, whim=0.6)
    result, truth = compared(log), gain_of_always(log)
    assert result.verdicts()["lower"].item() > truth
    # It explains about a fifth of the last reward's residual, and less of the weights.
    assert result.sensitivity(0.2)["lower"].item() < truth


def test_the_bound_follows_the_noise_of_the_rows_that_the_target_reaches():
    """The second reward's deviation is 10 after a treatment, and 0 otherwise."""
    random = np.random.default_rng(0)
    action, noise = random.integers(2, size=(3000, 2)), random.normal(size=(3000, 2))
    episode, step = np.divmod(np.arange(6000), 2)
    reward = (10 * noise * action[:, :1] * [0, 1]).ravel()
    log = pl.DataFrame({"episode": episode, "step": step, "action": action.ravel()})
    log = log.with_columns(observation=0, reward=reward)
    policies = {"always": ALWAYS, "never": ff.Policy(action=pl.lit(0))}
    result = ff.compare(log, policies, behavior=ff.Inferred())
    widened = (result.sensitivity(0.36)["upper"] - result.verdicts()["upper"]) / 0.45
    assert widened.to_list() == pytest.approx([50**0.5 + 10, 2 * 50**0.5], rel=0.06)


def test_margins_and_ratios_are_sized_in_their_own_units(whimsical):
    rewards = {
        "sum": "reward",
        "tenth": ff.Metric("reward", per=pl.lit(10.0)),
        "slack": ff.Metric("reward", margin=1.0, greater_is_better=False),
        "noise": pl.col("episode").sin(),
    }
    result = compared(whimsical[0], rewards=rewards)
    total, tenth, _, noise = result.sensitivity(0.1).to_dicts()
    assert tenth["upper"] == pytest.approx(total["upper"] / 10, rel=0.02)
    assert noise["robustness"] == 0
    least = result.sensitivity()["robustness"][2]
    assert result.sensitivity(least)["upper"][2] == pytest.approx(1.0)


def test_the_printed_result_and_the_report_say_what_is_trusted(whimsical, tmp_path):
    log, result = whimsical
    page = result.report(tmp_path / "report.html").read_text()
    for words in " ".join(str(result).split()), page:
        assert "an unlogged cause would have to explain" in words
        assert "propensities are true" not in words and "really chosen" not in words
    assert all(f"<h2>{title}" in page for title in ("Overlap", "Balance", "Who follows"))
    details = result.estimate("always").diagnostics.details
    assert details["following"] == [{"steps": 1, "episodes": log["action"].sum()}]
    assert details["overlap"][0]["mean"] == pytest.approx(1, abs=0.03)
    age, treated = details["balance"][0], log.filter(action=1)["age"].mean() - log["age"].mean()
    assert age["column"] == "age" and age["after"] < 0.05
    assert age["before"] == pytest.approx(treated, abs=0.02)


def test_logged_propensities_leave_nothing_to_size(whimsical):
    result = compared(whimsical[0], behavior=None, logs={"propensity": "chance"})
    assert "the propensities are true" in " ".join(str(result).split())
    with pytest.raises(ff.InputError, match="no unlogged cause"):
        result.sensitivity()


@pytest.mark.parametrize("strength", [1, -0.1, float("nan"), "age"])
def test_a_strength_is_a_share(whimsical, strength):
    with pytest.raises(ff.InputError, match="strength must be"):
        whimsical[1].sensitivity(strength)


def test_the_command_line_sizes_a_cause(whimsical, tmp_path, capsys):
    log, result = whimsical
    log.with_columns(always=1).write_parquet(path := tmp_path / "ward.parquet")
    flags = "--observation reading,age --target-action always --behavior-inferred --json"
    main(["compare", str(path), *flags.split(), "--sensitivity", "0.1"])
    (row,) = json.loads(capsys.readouterr().out)["sensitivity"]
    assert row["upper"] == pytest.approx(result.sensitivity(0.1)["upper"][0], rel=0.05)
