"""Statistical and speed checks of the papers' estimators.

    python benches/parts/estimators.py [rates] [ranking] [censored] [long] [--runs N]

With no names it runs them all.
"""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.arrays import Floats
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy

PAPERS = ["fdvf", "minimax", "weighted_minimax"]


def summary(estimates: Sequence[ff.Estimate], exact: float) -> dict[str, object]:
    errors = np.array([estimate.value - exact for estimate in estimates])
    covered = np.array([e.interval[0] <= exact <= e.interval[1] for e in estimates])
    reliable = np.array([estimate.reliable for estimate in estimates])
    return {
        "method": estimates[0].method,
        "exact": exact,
        "bias": errors.mean(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "stderr": np.median([estimate.stderr for estimate in estimates]),
        "covered": covered.mean(),
        "reliable": reliable.mean(),
        "missed unflagged": (reliable & ~covered).mean(),
    }


def summaries(
    logs: Iterable[object],
    target: Floats,
    methods: Sequence[object],
    exact: float,
    **question: object,
) -> list[dict[str, object]]:
    runs = [[ff.evaluate(log, target, method, **question) for method in methods] for log in logs]
    return [summary(estimates, exact) for estimates in zip(*runs, strict=True)]


def rates(runs: int = 12) -> pl.DataFrame:
    """Error against the number of episodes. The last column is level if it falls as 1/√n."""
    model = random_model(3, 4, 2, seed=1, reward_noise=0.3)
    behavior, target, rows = uniform_policy(model), random_policy(model, 2), []
    for episodes in 10**4, 10**5, 10**6:
        logs = (model.simulate(behavior, episodes, 6, seed=seed) for seed in range(runs))
        for row in summaries(logs, target, PAPERS, model.value(target, 6)):
            rows.append({"episodes": episodes} | row | {"rmse·√n": row["rmse"] * episodes**0.5})
    return pl.DataFrame(rows).sort("method", "episodes")


def ranking(runs: int = 10) -> pl.DataFrame:
    """The true model among 20: others of its size, and blends of it with them."""

    def tables(seed: int) -> list[Floats]:
        random = np.random.default_rng(seed)
        transition = 0.5 * np.eye(3) + 0.5 * random.dirichlet(np.full(3, 0.5), (2, 3))
        emission = 0.5 * np.eye(3, 5) + 0.5 * random.dirichlet(np.ones(5), 3)
        return [random.dirichlet(np.full(3, 5.0)), transition, emission, random.random((5, 2))]

    def blend(seed: int, share: float) -> ff.POMDP:
        pairs = zip(tables(0), tables(seed), strict=True)
        return ff.POMDP(*((1 - share) * table + share * other for table, other in pairs))

    models = {f"blend {seed}": blend(seed, (1, 0.5, 0.2)[seed % 3]) for seed in range(1, 20)}
    model = models["true"] = blend(0, 0)
    behavior, target = uniform_policy(model), random_policy(model, 2)
    candidates, exact, rows = ff.Candidates.from_models(models), model.value(target, 8), []
    for name, method in {
        "minimax": ff.Minimax(candidates),
        "weighted_minimax": ff.WeightedMinimax(candidates),
        "median of 5 means": ff.WeightedMinimax(candidates, median_of_means=5),
    }.items():
        logs = (model.simulate(behavior, 20_000, 8, seed=seed) for seed in range(runs))
        estimates = [ff.evaluate(log, target, method) for log in logs]
        won = np.mean([e.diagnostics.details["winner"] == "true" for e in estimates])
        rows.append(summary(estimates, exact) | {"method": name, "true model won": won})
    return pl.DataFrame(rows)


def censored(runs: int = 100) -> pl.DataFrame:
    """Half the episodes are cut off at a random step. Only `seen` suits `fqe` and `mis`."""

    def cut_off(logs: pl.DataFrame, seed: int) -> ff.Logs:
        random = np.random.default_rng(seed)
        lengths = np.where(random.random(4000) < 0.5, random.integers(1, 6, 4000), 6)
        logs = logs.with_columns(kept=lengths[logs["episode"]])
        logs = logs.with_columns(cut=pl.len().over("episode") > pl.col("kept"))
        return ff.Logs(logs.filter(pl.col("step") < pl.col("kept")), truncated="cut")

    weighted = ["is", "wis", "pdis", "wpdis", "dr", "wdr"]
    ending = random_model(3, 4, 2, seed=1, reward_noise=0.3, terminal_probability=0.1)
    pooled = ff.FDVF(ff.Lags(2, 2), stationary=True)
    rows = []
    for name, model, methods in (
        ("hidden", random_model(3, 4, 2, seed=1, reward_noise=0.3), [*PAPERS, *weighted]),
        ("hidden, ending", ending, [*PAPERS, *weighted]),
        ("hidden, ending, pooled", ending, [pooled]),
        ("seen", random_model(4, 4, 2, seed=2, observation_noise=0), ["fqe", "mis"]),
    ):
        behavior, target = uniform_policy(model), random_policy(model, 2)
        logs = (cut_off(model.simulate(behavior, 4000, 6, seed=seed), seed) for seed in range(runs))
        found = summaries(logs, target, methods, model.value(target, 6), horizon=6)
        rows += [{"model": name} | row for row in found]
    return pl.DataFrame(rows)


def long(runs: int = 100) -> pl.DataFrame:
    """37 episodes of 210 steps, pooled."""
    models = {
        "4 × 16 × 4": random_model(seed=21, reward_noise=0.5),
        "3 × 4 × 2": random_model(3, 4, 2, seed=22, reward_noise=0.3),
        "5 × 3 × 3, hidden reward": random_model(5, 3, 3, 23, hidden_reward=0.7, reward_noise=0.3),
    }
    methods = [
        ff.FDVF(stationary=True),
        ff.Minimax(ff.Lags(2, 2), stationary=True),
        ff.WeightedMinimax(ff.Lags(2, 2), stationary=True),
    ]
    rows = []
    for name, model in models.items():
        behavior, target = uniform_policy(model), random_policy(model, 2)
        for horizon, discount in (210, 1.0), (None, 0.95):
            logs = (model.simulate(behavior, 37, 210, seed=seed) for seed in range(runs))
            exact = model.value(target, horizon, discount=discount)
            found = summaries(logs, target, methods, exact, horizon=horizon, discount=discount)
            rows += [{"model": name, "discount": discount} | row for row in found]
    return pl.DataFrame(rows)


def main() -> None:
    checks = {check.__name__: check for check in (rates, ranking, censored, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=", ".join(checks))
    parser.add_argument("--runs", type=int, help="repetitions of each check")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(checks):
        parser.error(f"unknown checks: {', '.join(sorted(unknown))}")
    layout = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True}
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=4, **layout):
        pl.Config.set_tbl_formatting("ASCII_MARKDOWN")
        for name in arguments.checks or checks:
            found = checks[name]() if arguments.runs is None else checks[name](arguments.runs)
            print(f"{name}: {checks[name].__doc__}\n{found}\n", flush=True)


if __name__ == "__main__":
    main()
