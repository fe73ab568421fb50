"""Generated cases whose answers were recorded from release 0.1.0, in `answers.json`.

Run with that release installed, this file writes the record and the stored results again.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy

HERE = Path(__file__).parent
CASES = 240


def _expressions():
    seen = [pl.col("observation") == code for code in (1, 2)]
    return ff.Features(
        history=[*seen, "action", pl.col("reward").ewm_mean(alpha=0.5)],
        future=[*seen, pl.col("reward").shift(-1).fill_null(0)],
    )


def _methods(model):
    rivals = [model, random_model(model.n_states, model.n_observations, model.n_actions, 999)]
    return [
        *("is", "wis", "pdis", "wpdis", "dr", "wdr", "fqe", "mis", "fdvf", "fqe", "wdr"),
        ff.FDVF(ff.Lags(2, 2)),
        ff.FDVF(ff.Lags(0, 1)),
        ff.FDVF(ff.Windows(1, 2)),
        ff.FDVF(ff.Beliefs(model)),
        ff.FDVF(_expressions()),
        ff.FDVF(ff.Lags(2, 2), stationary=True),
        ff.FDVF(ff.Windows(1, 1), stationary=True),
        ff.Minimax(ff.Lags(2, 1)),
        ff.WeightedMinimax(ff.Lags(1, 2)),
        ff.Minimax(ff.Windows(2, 1)),
        ff.Minimax(ff.Lags(2, 1), stationary=True),
        ff.WeightedMinimax(ff.Windows(1, 1), stationary=True),
        ff.WeightedMinimax(ff.Candidates.from_models(rivals)),
    ]


def case(number):
    """The arguments and keywords of one call of `evaluate`."""
    random = np.random.default_rng(number)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    observations, actions = pick((3, 2), (5, 3), (8, 2))
    episodes, steps = pick((60, 12), (700, 6), (3000, 4), (1500, 9), (900, 1), (900, 8))
    knobs = {"hidden_reward": pick(0, 0.6), "reward_noise": pick(0, 0.4)}
    ending = pick(0, 0, 0.1)
    model = random_model(3, observations, actions, number, terminal_probability=ending, **knobs)
    behavior = pick(uniform_policy(model), random_policy(model, 1, exploration=0.7))
    rows = model.simulate(behavior, episodes, steps, seed=number)
    columns = {}
    if pick(False, False, True):
        cut = random.geometric(0.08, episodes)
        cut[:30] = steps
        last = pl.lit(pl.Series(cut)).gather(pl.col("episode"))
        stopped = (pl.col("step") == last - 1) & (pl.col("step") < pl.max("step").over("episode"))
        rows = rows.with_columns(cut=stopped).filter(pl.col("step") < last)
        columns["truncated"] = "cut"
    if pick(False, False, True):
        jitter = pl.Series(random.uniform(0.97, 1.03, len(rows)))
        rows = rows.with_columns((pl.col("propensity") * jitter).clip(0, 1))
    table = random_policy(model, 2, exploration=pick(0.4, 0.8, 0.0))
    target = pick(table, table, "steps", "rows")
    if isinstance(target, str) and target == "steps":
        target = np.stack([random_policy(model, step, exploration=0.6) for step in range(steps)])
    elif isinstance(target, str):
        rows = rows.with_columns(new=table[rows["observation"], rows["action"]])
        target = ff.Policy(logged_probability=pl.col("new"))
    methods = _methods(model)
    keywords = {"discount": pick(1.0, 1.0, 0.9), "horizon": pick(None, None, max(steps - 2, 1))}
    return (ff.Logs(rows, **columns), target, methods[number % len(methods)]), keywords


def answer(number):
    arguments, keywords = case(number)
    try:
        estimate = ff.evaluate(*arguments, **keywords)
    except ff.InputError:
        return None
    codes = sorted({notice.code for notice in estimate.warnings})
    return [estimate.value, estimate.stderr, estimate.interval[1], *codes]


def comparison():
    model = random_model(3, 4, 2, 1, reward_noise=0.5)
    rows = model.simulate(uniform_policy(model), 600, 5, seed=0).with_columns(
        cost=-pl.col("action")
    )
    targets = {name: random_policy(model, seed) for seed, name in enumerate(("first", "second"))}
    return ff.compare(rows, targets, ["auto", "fqe"], rewards=["reward", "cost"])


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(answer(number)) for number in range(CASES))
    (HERE / "answers.json").write_text(f"[\n{lines}\n]\n")
    result = comparison()
    (HERE / "comparison.pickle").write_bytes(pickle.dumps(result))
    (HERE / "comparison.json").write_text(json.dumps(result.to_dict()) + "\n")
