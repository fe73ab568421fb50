"""How far an estimate leans on estimated propensities, read from a sample of the log.

Suppose that at each step h an unlogged cause explains a share s of what is left of the return to
come, and of the variance of the true ratios μ. A gain then moves by at most s / √(1 − s) · Σ σₕνₕ,
where σₕ² is the mean squared residual of that return, and νₕ² the mean squared difference of the
two policies' μ, in the rows that a policy would reach (Chernozhukov, Cinelli, Newey, Sharma &
Syrgkanis 2022, a step at a time).
"""

from itertools import pairwise
from typing import Any

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Singles, ratio_or, sums_by
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.inferred import SAMPLE_ROWS, history_of
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.logs.metrics import denominator_key
from fdvf_fast.results.unlogged import LARGE_RATIO, strength_of

MOST_PERIODS, MOST_BALANCED, RECENT = 6, 8, 0.5


def readings(study: Study) -> Task[dict[Target, dict[str, Any]]]:
    """Gives each target's further details, if its ratios were estimated."""
    if not study.dataset.has_estimated_ratios:
        return {}
    (history, _), sample = (yield from history_of(study)), (yield from study.sample(SAMPLE_ROWS))
    rows, found, targets = SampleRows(sample), history.describe(sample.view), study.targets
    ratios = [engine.rows(sample.view, target.on(sample.shard))[1] for target in targets]
    returns = rows.centred(_returns(rows, found.reward))
    varying = (found.action[:, :2, None] * history.scores(found)[:, None]).reshape(rows.count, -1)
    squares = _residuals(rows, np.hstack([found.features, found.action, varying]), returns)
    spread = np.sqrt(sums_by(rows.step, squares) / sample.mass)
    scales = _scales(rows, np.array([*ratios, np.ones(rows.count)]), squares / rows.weights)
    columns = _Columns(rows, history, found)
    benchmark = columns.strongest(ratio_or(returns.astype(float), spread[rows.step, None], 0.0))
    names = [target.name for target in (*targets, LOGGING_POLICY)]
    return {
        target: {
            "sensitivity": {"scales": dict(zip(names, scale.tolist(), strict=True)), **benchmark},
            "overlap": [_overlap(rows, ratio)],
            "balance": columns.balance(target, ratio),
            "following": _following(rows, ratio, study.episodes),
        }
        for target, ratio, scale in zip(targets, ratios, scales, strict=False)
    }


def _scales(rows: SampleRows, ratios: Floats, squares: Floats) -> Floats:
    """Gives Σ σₕνₕ for each pair of policies, in the rows of the one where it is larger."""
    sample, scales = rows.sample, np.zeros((len(ratios), len(ratios)))
    # Products of all earlier ratios would be noise, so recent ones count, to first order.
    visits = rows.weights * (1 + rows.before(ratios.T - 1, RECENT).T).clip(1e-3)
    # Episodes that were cut off would have gone on, and those that ended carry no bias.
    reach = np.cumprod(np.append(1, sample.discount * sample.inflation[:-1])) * sample.reach
    for step, at in enumerate(map(sample.shard.rows, range(sample.steps))):
        share, tilt = visits[:, at] / visits[:, at].sum(1, keepdims=True), ratios[:, at] - 1
        apart = (share * tilt**2).sum(1)[:, None] - 2 * (share * tilt) @ tilt.T + share @ tilt.T**2
        scales += reach[step] * np.sqrt((share @ squares[at])[:, None] * apart.clip(0))
    return np.maximum(scales, scales.T)


def _returns(rows: SampleRows, reward: Floats) -> Singles:
    """Sums the rewards to come. Those of a ratio are its first-order terms."""
    sample, names = rows.sample, rows.sample.dataset.reward_names
    staying = np.cumprod(np.append(1, sample.inflation[:-1]))[rows.step]
    if (key := denominator_key(names[sample.scope.metric])) in names:
        per = sample.shard.rewards[names.index(key)][: rows.count]
        mass = rows.weights * staying * sample.discount**rows.step / sample.mass[0]
        total = mass @ per or np.nan
        reward = (reward - mass @ reward / total * per) / total
    sums = rows.ahead((reward * staying)[:, None], sample.discount)
    return (sums / staying[:, None]).astype(np.float32)


def _residuals(rows: SampleRows, inputs: Singles, outcome: Singles) -> Floats:
    """Gives the squared residuals of regressions within a few runs of steps."""
    inputs, steps, found = rows.centred(inputs), rows.sample.steps, []
    edges = np.unique(np.arange(MOST_PERIODS + 1) * steps // MOST_PERIODS)
    for first, end in pairwise(rows.sample.starts[edges]):
        known, later = inputs[first:end].astype(float), outcome[first:end, 0]
        slopes, _, rank, _ = np.linalg.lstsq(known.T @ known, known.T @ later, 1e-10)
        # Where the regression could fit noise alone, it is given no credit.
        fits = len(later) > 2 * rank
        found.append((later - fits * known @ slopes) ** 2 / (1 - fits * rank / len(later)))
    return np.concatenate(found)


class _Columns:
    """It holds the features of each column of the observation, and of the step before."""

    def __init__(self, rows: SampleRows, history: History, found: Described) -> None:
        self.rows, self.action = rows, rows.centred(found.action)
        observed = history.predictors.observed
        names = [seen.name if seen.field is None else repr(seen.field.name) for seen in observed]
        sources = history.coding.sources[history.coding.used]
        # Trees have no name, and would stand in for any column that was left out.
        is_named = np.array([bool(names[source]) for source in sources], bool)
        self.names = np.array([names[source][1:-1] for source in sources[is_named]], object)
        named = history.coding.features(found.values)[:, is_named]
        earlier = rows.before(np.column_stack([found.action, found.reward]), 0)
        self.features = rows.centred(np.hstack([named, earlier]))
        words = [*["(previous action)"] * found.action.shape[1], "(previous reward)"]
        self.titles, self.gram = np.append(self.names, words), rows.moments(self.features)

    def strongest(self, returns: Floats) -> dict[str, Any]:
        """Finds the column whose loss would cost most, by its partial R² in the two regressions."""
        rows, width = self.rows, len(self.gram)
        numbers = np.hstack([self.features, self.action, returns], dtype=np.float32)
        gram = rows.moments(numbers)
        gram += np.diag(1e-5 * gram.diagonal() + 1e-30)
        inverses = np.linalg.inv(gram[:-1, :-1]), np.linalg.inv(gram)

        def share(inverse: Any, outcome: int, column: Any) -> float:
            cross = inverse[column, outcome]
            gained = cross @ np.linalg.solve(inverse[np.ix_(column, column)], cross)
            chance = len(column) / rows.count
            return float(np.clip(gained / inverse[outcome, outcome] - chance, 0, 0.999))

        def strength(name: str) -> float:
            column = np.flatnonzero(self.names == name)
            action = max(share(inverses[0], at, column) for at in range(width, len(gram) - 1))
            return strength_of(np.sqrt(share(inverses[1], -1, column) * action / (1 - action)))

        strengths = {name: strength(name) for name in dict.fromkeys(self.names)}
        name = max(strengths, key=strengths.__getitem__, default=None)
        return {"benchmark": name, "benchmark_strength": strengths.get(name, 0.0)}

    def balance(self, target: Target, ratio: Floats) -> list[dict[str, Any]]:
        """Sets the rows that follow a target against all rows, in standard deviations."""
        rows, root = self.rows, np.sqrt(self.rows.weights)
        following = ratio if target.changes else target.chance(rows.sample.shard)[: rows.count]
        shares = np.array([ratio_or(w * root, w @ root**2, 0.0) for w in (following, ratio)])
        means = np.abs(shares.astype(np.float32) @ self.features)
        gaps = ratio_or(means, np.sqrt(self.gram.diagonal()), 0.0)
        titles = dict.fromkeys(self.titles[self.gram.diagonal() > 0])
        worst = {title: gaps[:, self.titles == title].max(1).tolist() for title in titles}
        shown = sorted(worst.items(), key=lambda pair: -max(pair[1]))[:MOST_BALANCED]
        return [
            {"column": title, "before": None if target.changes else before, "after": after}
            for title, (before, after) in shown
        ]


def _overlap(rows: SampleRows, ratio: Floats) -> dict[str, float]:
    mass = rows.weights * ratio / rows.mass
    return {
        "mean": float(mass.sum()),
        "largest": float(ratio.max()),
        "effective_share": float(ratio_or(mass.sum() ** 2, mass @ ratio, 0.0)),
        "share_in_large": float(ratio_or(mass @ (ratio > LARGE_RATIO), mass.sum(), 0.0)),
    }


def _following(rows: SampleRows, ratio: Floats, episodes: int) -> list[dict[str, int]]:
    """Counts the episodes that a policy would have run alike. A step's chance is min(1, μ)."""
    sample, logs = rows.sample, np.log(ratio.clip(1e-30, 1))[:, None]
    alike = sums_by(rows.step, np.exp(rows.before(logs, 1) + logs)[:, 0]) / sample.episodes
    lengths = np.unique(np.minimum(2 ** np.arange(8), sample.steps)).tolist()
    return [{"steps": steps, "episodes": round(episodes * alike[steps - 1])} for steps in lengths]
