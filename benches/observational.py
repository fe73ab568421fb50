"""Logs without propensities, and doses: `python benches/observational.py [PART]`.

Each figure is over the seeds. A run is answered unless it has no verdict; right or wrong if it is
called better or worse, with or against the gain's sign; and missed if it is answered and its
interval misses the gain. Two sequential regressions on the whole past run on the same logs.
The part `lmtp` needs `Rscript` with that package, and takes its default learners.
"""

import argparse
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fdvf_fast as ff
from running import SHARED, gathered, shared_module, show

col = pl.col
COLUMNS = ["mood", "age", "cohort"]


@dataclass(frozen=True)
class Panel:
    """Treating lowers a logged severity, `age`. `extra` pays by the actions so far, and by it."""

    episodes: int
    steps: int
    extra: Callable[[np.ndarray, np.ndarray], Any] = lambda taken, severity: 0
    lowers: float = 0.3
    at_end: bool = False
    hidden: bool = False
    """Whether the log lacks the severity, which the logging policy saw."""
    target = np.array([0.3, 0.6, 0.9, 0.9])

    def rows(self, count: int, seed: int, on_target: bool) -> pl.DataFrame:
        random, taken, parts = np.random.default_rng(seed), np.zeros((count, self.steps + 5)), []
        severity, cohort = random.normal(size=count), random.integers(3, size=count)
        for step in range(self.steps):
            mood = np.digitize(severity + random.normal(size=count), [-1, 0, 1])
            chance = expit(0.6 * severity * (cohort - 0.5) + 0.8 * taken[:, step + 4] - 0.4)
            action = 1 * (random.random(count) < (self.target[mood] if on_target else chance))
            taken[:, step + 5] = action
            reward = self.extra(taken[:, : step + 6], severity) + random.normal(size=count)
            reward += 0.3 * severity * (cohort - 2)
            seen = {"mood": mood, "age": severity, "cohort": cohort, "action": action}
            seen["age"] = cohort * 1.0 if self.hidden else severity
            paid = {"reward": reward * (not self.at_end or step == self.steps - 1), "lost": False}
            parts.append(pl.DataFrame({"episode": np.arange(count), "step": step} | seen | paid))
            severity = 0.7 * severity - self.lowers * action + 0.6 * random.normal(size=count)
        return pl.concat(parts).sort("episode", "step")

    def sample(self, seed: int) -> pl.DataFrame:
        return self.rows(self.episodes, seed, False)

    @cached_property
    def gain(self) -> float:
        count = 1_500_000 // self.steps
        new, old = (self.rows(count, 0, on)["reward"].sum() for on in (True, False))
        return float(new - old) / count


PANELS = {
    "markov": Panel(2000, 8),
    "inert": Panel(2000, 8, lambda taken, severity: np.abs(severity), lowers=0),
    "late": Panel(2000, 12, lambda taken, severity: 0.3 * taken[:, -6]),
    "slow": Panel(2000, 12, lambda taken, severity: -0.06 * taken.sum(1)),
    "runs": Panel(2000, 10, lambda taken, severity: -0.8 * taken[:, -3:].prod(1)),
    "at_end": Panel(3000, 6, lambda taken, severity: 0.2 * taken.sum(1), at_end=True),
    "unlogged_severity": Panel(6000, 12, hidden=True),
    "few_long": Panel(40, 120),
    "tiny": Panel(150, 3, lambda taken, severity: 0.5 * taken[:, -1]),
}


WHIMS = {"whim": (0.4, 0.3, 12), "strong": (1, 0.8, 6), "against": (-0.8, 0.5, 8), "one": (1, 1, 1)}
"""An unlogged whim has these slopes on the log-odds and on the reward, for so many steps."""


@cache
def reference() -> dict[str, Any]:
    shared_module("regimes")
    return runpy.run_path(str(SHARED / "cases" / "observational.py"))


def worlds() -> dict[str, Any]:
    return reference()["WORLDS"] | PANELS


@cache
def whimsical(name: str) -> tuple[Any, float]:
    """Gives the world, and the whim's larger share: of the weights, or of the last reward."""
    (acts, pays, steps), usual = WHIMS[name], worlds()["chart"].mean
    world = reference()["World"](
        10_000, steps, lambda p: acts * p.whim, lambda p, a: usual(p, a) + pays * p.whim
    )
    rows = replace(world, episodes=100_000).sample(0, propensities=True).filter(step=steps - 1)
    mood, action = rows["mood"].to_numpy(), rows["action"].to_numpy()
    chance = np.where(action, world.target[mood], 1 - world.target[mood])
    weights = 1 - np.mean((2 * chance) ** 2) / np.mean(
        (chance / rows["propensity"].to_numpy()) ** 2
    )
    known = np.c_[np.eye(8)[2 * mood + action], rows["age"].abs()]
    left = np.linalg.lstsq(known, rows["reward"])[1][0] / len(rows)
    return world, max(weights, pays**2 / left)


def compared(world: Any, rows: pl.DataFrame) -> ff.Comparison:
    treats = col("mood").replace_strict(dict(enumerate(world.target.tolist())))
    policies = {"new": ff.Policy(probabilities={0: 1 - treats, 1: treats})}
    logs = ff.Logs(rows, observation=COLUMNS, truncated="lost")
    return ff.compare(logs, policies, behavior=ff.Inferred(), horizon=world.steps)


def run_whim(job: tuple[str, int]) -> list[dict[str, Any]]:
    world, strength = whimsical(job[0])
    result = compared(world, world.sample(job[1]))
    bounds = result.sensitivity(strength).row(0, named=True)
    found = judged(result.verdicts().row(0, named=True), world.gain)
    held = bounds["lower"] <= world.gain <= bounds["upper"]
    width = bounds["upper"] - bounds["lower"]
    return [{"case": job[0], "strength": strength, "held": held, "bounds_width": width} | found]


def sequential_regression(rows: pl.DataFrame, target: np.ndarray, *, robust: bool) -> float:
    """Gives the gain by a linear regression at each step on the whole past, from the last step.

    If `robust`, each residual is weighted and passed back too (Luedtke et al. 2017), as by lmtp.
    """
    steps = [part for _, part in sorted(rows.partition_by("step", as_dict=True).items())]
    past, designs = np.zeros((len(steps[0]), 0)), []
    for part in steps:
        who, mood, age = (part[name].to_numpy() for name in ("episode", "mood", "age"))
        now = np.column_stack([np.eye(4)[mood], np.eye(3)[part["cohort"]], age, np.abs(age)])
        designs.append(np.hstack([now, past[who]]))
        past = np.pad(past, ((0, 0), (0, 3)))
        past[who, -3:] = part.select("mood", "action", "reward").to_numpy()
    later = np.zeros((len(past), 2))
    for part, known in reversed(list(zip(steps, designs, strict=True))):
        who, action, stays = part["episode"], part["action"].to_numpy(), ~part["lost"].to_numpy()
        treats = target[part["mood"]]
        logged, expected = (np.c_[known, known[:, :4] * a[:, None]] for a in (action, treats))
        ridge, seen = np.eye(logged.shape[1]), logged[stays]
        reward = part["reward"].to_numpy()[:, None]
        slopes = np.linalg.solve(logged.T @ logged + ridge, logged.T @ reward)
        slopes = slopes + np.linalg.solve(seen.T @ seen + ridge, seen.T @ later[who][stays])
        fitted = logged @ slopes
        residual = robust * stays[:, None] / stays.mean() * (reward + later[who] - fitted)
        if robust:
            model = LogisticRegression(solver="newton-cholesky").fit(known, action)
            chance = model.predict_proba(known)[:, 1].clip(0.01, 0.99)
            residual[:, 0] *= np.where(action, treats / chance, (1 - treats) / (1 - chance))
        later[who] = np.column_stack([expected @ slopes[:, 0], fitted[:, 1]]) + residual
    return float(later.mean(0) @ [1, -1])


def by_lmtp(rows: pl.DataFrame, world: Any, folds: int) -> list[float]:
    """Gives the gain and the seconds, with the target's actions drawn once."""
    chance, steps = world.target[rows["mood"]], range(world.steps)
    drawn = 1 * (np.random.default_rng(0).random(len(rows)) < chance)
    rows = rows.with_columns(drawn=drawn, stays=1 - col("lost").cast(int), size=col("age").abs())
    wide = rows.pivot(
        "step",
        index=["episode", "age", "size", "cohort"],
        values=["mood", "action", "drawn", "reward", "stays"],
    )
    total = pl.sum_horizontal(f"reward_{step}" for step in steps)
    wide = wide.with_columns(
        col("^stays_.*$").fill_null(0), total=pl.when(col(f"stays_{steps[-1]}") == 1).then(total)
    )
    with tempfile.TemporaryDirectory() as folder:
        wide.write_csv(path := Path(folder, "wide.csv"), null_value="NA")
        command = "Rscript", Path(__file__).with_name("lmtp.R"), path, world.steps, folds
        return list(map(float, subprocess.check_output(list(map(str, command))).split()))


def judged(verdict: dict[str, Any], gain: float) -> dict[str, Any]:
    sign = {"better": 1, "worse": -1}.get(verdict["verdict"], 0)
    answered = verdict["verdict"] != "no verdict"
    return {
        "gain": gain,
        "answered": answered,
        "right": sign * gain > 0,
        "wrong": sign != 0 and sign * gain <= 0,
        "missed": answered and not verdict["lower"] <= gain <= verdict["upper"],
        "width": verdict["upper"] - verdict["lower"],
        "under_2_wide": verdict["upper"] - verdict["lower"] < 2,
        "bias": verdict["difference"] - gain,
        "rmse": (verdict["difference"] - gain) ** 2,
    }


def run_world(job: tuple[str, int], lmtp_folds: int = 0) -> list[dict[str, Any]]:
    name, seed = job
    world = worlds()[name]
    rows = world.sample(seed)
    start = time.process_time()
    result = compared(world, rows)
    found = {"case": name, "cpu_seconds": time.process_time() - start}
    found |= judged(result.verdicts().row(0, named=True), world.gain)
    found["two_answers"] = "hidden_state_gain" in result.estimate("new").diagnostics.details
    found["robustness"] = result.sensitivity()["robustness"].item()
    for peer, robust in ("rmse_regression", False), ("rmse_robust", True):
        found[peer] = (sequential_regression(rows, world.target, robust=robust) - world.gain) ** 2
    if lmtp_folds:
        gain, found["lmtp_seconds"] = by_lmtp(rows, world, lmtp_folds)
        found["rmse_lmtp"] = (gain - world.gain) ** 2
    return [found]


@cache
def dose_values(grain: int | None) -> dict[str, np.ndarray]:
    doses = shared_module("doses")
    return {
        name: doses.discounts(400_000, 0, change, grain=grain).cumsum()
        for name, change in doses.CHANGES.items()
    }


def run_doses(job: tuple[int | None, int]) -> list[dict[str, Any]]:
    grain, seed = job
    dose, risk, values = col("action"), col("risk"), dose_values(grain)
    rules = {
        "today": dose,
        "more at risk": pl.when(risk > 0.6).then((dose + 5).clip(0, 40)).otherwise(dose),
        "less for the rest": pl.when(risk < 0.4).then((dose - 5).clip(0, 40)).otherwise(dose),
    }
    rows = shared_module("doses").discounts(seed=seed, grain=grain)
    policies = {name: ff.Policy(action=rule) for name, rule in rules.items()}
    logs = ff.Logs(rows, observation=["risk", "price"])
    result, found = ff.compare(logs, policies, behavior=ff.Inferred(), by_step=True), []
    for row in result.verdicts().rows(named=True):
        gains = values[row["policy"]] - values["today"]
        curve = result.by_step().filter(policy=row["policy"])
        truth = gains[curve["horizon"].to_numpy() - 1]
        lower, upper = curve.select("difference_lower", "difference_upper").to_numpy().T
        covered = ((lower <= truth) & (truth <= upper)).tolist()
        case = {"case": f"{row['policy']}, by {grain or 'any amount'}"} | judged(row, gains[-1])
        found += [
            case | {f"covered_{h}": c for h, c in zip(curve["horizon"], covered, strict=True)}
        ]
    return found


def summary(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.group_by("case", maintain_order=True).mean().with_columns(col("^rmse.*$").sqrt())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=["worlds", "doses", "whims", "lmtp"], default="worlds"
    )
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 1020], help="first and end")
    parser.add_argument("--worlds", nargs="+", choices=worlds(), default=list(worlds()))
    parser.add_argument("--folds", type=int, default=10, help="for lmtp, whose default is 10")
    flags = parser.parse_args()
    on_world = partial(run_world, lmtp_folds=flags.folds * (flags.part == "lmtp"))
    parts = {"doses": (run_doses, [None, 5]), "whims": (run_whim, WHIMS)}
    run, cases = parts.get(flags.part, (on_world, flags.worlds))
    jobs = [(case, seed) for case in cases for seed in range(*flags.seeds)]
    show(summary(gathered(run, jobs)))
