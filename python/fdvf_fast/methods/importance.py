"""The importance-sampling family: `is`, `pdis`, `dr`, and their self-normalised forms."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, Influence, Method
from fdvf_fast.methods.lanes import LOGGING_POLICY
from fdvf_fast.methods.reach import sparse_notices
from fdvf_fast.methods.sweep import Linear
from fdvf_fast.methods.tabular import TabularFit, reach_of
from fdvf_fast.methods.weights import Weighting, WeightSums
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study, episode_lengths

# Past this mean log-weight, the fourth moments behind a standard error overflow.
LARGEST_LOG_WEIGHT = 100.0
ENOUGH_EFFECTIVE_EPISODES = 100
NEGLIGIBLE_DISCOUNT = 0.01


@dataclass(frozen=True)
class Importance(Method):
    """`dr` is Jiang & Li's (2016) doubly robust estimator, on the table of `fqe`."""

    form: Literal["is", "pdis", "dr"]
    normalised: bool

    @property
    def label(self) -> str:
        return "w" * self.normalised + self.form

    def fit(self, study: Study) -> list[Fit]:
        return [self.fit_target(study, target) for target in study.targets]

    def fit_target(self, study: Study, target: Target) -> Fit:
        if target is LOGGING_POLICY and self.form != "dr" and not study.dataset.censored.any():
            key = study.new_key()
            total = study.store.sum(_plain_returns, study.scope, key)
            return Fit(self.label, total / study.episodes, Influence(key))
        fitted = TabularFit.of(study, target) if self.form == "dr" else None
        weighting = Weighting.of(study, target, None if fitted is None else _model(fitted))
        log_discount = np.arange(study.steps) * np.log(max(study.discount, 1e-300))

        def plain_pass() -> tuple[str, WeightSums]:
            key = study.new_key()
            return key, WeightSums.of(study, weighting, key, log_discount, np.zeros(study.steps))

        plain_key, sums = study.shared(("weights", target.name, self.form == "dr"), plain_pass)
        log_mean = sums.log_mass - np.log(study.episodes)
        if not self.normalised and log_mean.max() > LARGEST_LOG_WEIGHT:
            fit = replace(self, normalised=True).fit_target(study, target)
            return replace(fit, method=self.label, notices=(*fit.notices, _overflow(self.label)))
        log_norm = np.where(self.normalised & (log_mean > -np.inf), log_mean, 0.0)
        key = study.new_key()
        if self.form == "is":
            arguments = study.scope, plain_key, key, float(log_norm[-1])
            value = study.store.sum(_weigh_returns, *arguments, 0.0) / study.episodes
            if self.normalised:
                study.store.run(_weigh_returns, *arguments, value)
        else:
            value = float(np.exp(log_discount + log_mean - log_norm) @ sums.mean_term)
            source = plain_key
            if self.normalised:
                source = study.new_key()
                WeightSums.of(study, weighting, source, log_discount - log_norm, sums.mean_term)
                if study.alive[-1] < study.episodes:
                    rest = _later_terms(log_discount - log_norm, sums.mean_term)
                    study.store.run(_centre_after_ending, study.scope, source, rest)
            first_value = Linear.zero(1) if fitted is None else fitted.steps[0].value
            value += (
                study.store.sum(_add_start, study.scope, source, key, first_value) / study.episodes
            )
            if self.normalised:
                study.store.drop(source)
        counted = log_discount >= np.log(NEGLIGIBLE_DISCOUNT)
        last = study.steps - 1 if self.form == "is" else int(np.flatnonzero(counted)[-1])
        sizes = sums.effective_sample_size
        size = float(sizes[last] if self.form == "is" else sizes[counted].min())
        mean_weights = np.exp(np.minimum(log_mean, LARGEST_LOG_WEIGHT))
        notices = tuple(_notices(study.episodes, size, mean_weights[last], sizes[last]))
        if fitted is not None and not all(table.is_full for table in fitted.tables):
            # The residuals are those of the table's own rows, so they correct no empty cell.
            reach = reach_of(study, target)
            notices += sparse_notices(study, reach.unseen_decisions, reach.guess, Influence(key))
        return Fit(
            self.label,
            value,
            Influence(key),
            notices,
            steps={"mean_weight": mean_weights, "effective_sample_size": sizes},
            details={"effective_sample_size": size},
            needs_memoryless_logging=False,
            needs_memoryless_target=False,
        )


def _model(fitted: TabularFit) -> tuple[Floats, Floats]:
    tables = [
        np.hstack([step.value.coefficients, table.q, step.controls[:, 0], step.controls[:, 1]])
        for step, table in zip(fitted.steps, fitted.tables, strict=True)
    ]
    return np.array(tables), np.array([step.inputs.imputed[0] for step in fitted.steps])


def _later_terms(log_factor: Floats, mean_term: Floats) -> Floats:
    """Logs of the positive and negative parts of Σ exp(log_factor)·mean_term from each step on."""
    with np.errstate(divide="ignore"):
        parts = np.log(np.maximum([mean_term, -mean_term], 0)) + log_factor
    parts = np.column_stack([parts, [-np.inf, -np.inf]])
    return np.logaddexp.accumulate(parts[:, ::-1], axis=1)[:, ::-1]


def _centre_after_ending(
    shard: Shard, scratch: Scratch, scope: Scope, key: str, rest: Floats
) -> None:
    """An ended episode's weight stays in the normaliser of every later step."""
    lengths = episode_lengths(scope.starts(shard))
    positive, negative = np.exp(scratch.read(key + "log_weights") + rest[:, lengths])
    scratch.write(key + "influence")[:, 0] -= positive - negative


def _add_start(
    shard: Shard, scratch: Scratch, scope: Scope, source: str, key: str, value: Linear
) -> float:
    influence = scratch.create(key, (shard.episodes, 1))
    moments.predict(value.arrays(shard, scratch, scope, 0), influence)
    total = float(influence.sum())
    influence += scratch.read(source + "influence")
    return total


def _plain_returns(shard: Shard, scratch: Scratch, scope: Scope, key: str) -> float:
    returns = scratch.create(key, (shard.episodes, 1))[:, 0]
    reward = scope.reward(shard, scratch)
    moments.add_returns(scope.starts(shard), reward, 0, scope.discount, returns)
    return float(returns.sum())


def _weigh_returns(
    shard: Shard,
    scratch: Scratch,
    scope: Scope,
    source: str,
    key: str,
    log_norm: float,
    centre: float,
) -> float:
    _plain_returns(shard, scratch, scope, key)
    influence = scratch.write(key)[:, 0]
    influence -= centre
    influence *= np.exp(scratch.read(source + "log_weights") - log_norm)
    return float(influence.sum())


def _overflow(label: str) -> Notice:
    return Notice(
        "weights_overflow",
        f"The weights are too large to add up, so the value given for {label} is that of w{label}.",
        "Weights should average 1: check the propensities.",
        unreliable=True,
    )


def _notices(episodes: int, size: float, mean_weight: float, last_size: float) -> list[Notice]:
    notices = []
    if size < max(min(ENOUGH_EFFECTIVE_EPISODES, episodes / 4), min(10, episodes - 0.5)):
        notices.append(
            Notice(
                "low_effective_sample",
                f"The weights rest on {size:.3g} effective episodes of {episodes:,}.",
                'Use method="auto", a shorter horizon, or a target nearer the logging policy.',
                unreliable=True,
            )
        )
    elif abs(mean_weight - 1) > 0.02 + 4 * mean_weight * np.sqrt(
        max(1 / last_size - 1 / episodes, 0)
    ):
        notices.append(
            Notice(
                "weights_off_one",
                f"The weights average {mean_weight:.3g} and should average 1, so the log lacks "
                "episodes that matter to the target, or the propensities are wrong.",
                'Check the propensities, and use method="auto".',
                unreliable=True,
            )
        )
    return notices
