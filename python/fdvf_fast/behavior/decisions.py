"""The logged decisions of a sample of episodes, which the checks of a log look at."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fdvf_fast.arrays import Floats, Integers, Singles, sums_by
from fdvf_fast.behavior.bounds import INFERRED_SLACK, SLACK
from fdvf_fast.behavior.predictors import Predictors
from fdvf_fast.engine.study import Sample
from fdvf_fast.hidden_states.columns import Coding
from fdvf_fast.sources.labels import intern_arrays

_MOST_REGRESSED = 128
"""Only so many of the observation's columns enter a regression."""


class Decisions:
    """Arrays with an entry for each row of a sample, in the order of its shard."""

    def __init__(self, sample: Sample) -> None:
        self.vocabulary, self.predictors = sample.vocabulary, Predictors.of(sample.dataset)
        self.shard = shard = sample.shard.first_steps(sample.steps).take(np.arange(sample.episodes))
        dataset = sample.dataset
        self.slack = INFERRED_SLACK if dataset.plan.infers and dataset.estimated else SLACK
        self.step, self.episode = shard.places()
        self.observation = self.vocabulary.cell_observation[shard.cell]
        self.action = self.vocabulary.cell_action[shard.cell]
        self.propensity = np.maximum(shard.propensity(), 1e-100)
        self.weight = shard.weights[self.episode]
        self.mass = self.weight * ~self.vocabulary.forced[self.observation]
        """This is the sample weight where there was a choice, and 0 elsewhere."""
        self.unit = intern_arrays(shard.unit_hash)[0][self.episode]
        self.half = (shard.unit_hash >> np.uint64(7) & np.uint64(1) == 1)[self.episode]
        """This splits the independent units into two folds."""

    @cached_property
    def values(self) -> Singles:
        """The predictors, as [columns, rows]."""
        return self.predictors.values(self.shard)

    def return_to_come(self, metric: int = 0) -> Floats:
        """Sums each row's reward and those after it."""
        sums, alive = self.shard.rewards[metric].copy(), np.diff(self.shard.starts)
        for step in reversed(range(1, len(alive))):
            sums[self.shard.rows(step - 1)][: alive[step]] += sums[self.shard.rows(step)]
        return sums

    def centred(self, values: Floats) -> Floats:
        """Takes from each value the mean of its step."""
        totals, mass = (sums_by(self.step, part) for part in (self.weight * values, self.weight))
        return values - (totals / mass)[self.step]

    def z_score(self, terms: Floats) -> float:
        """Sets the sum of some terms against its noise, with a unit's terms taken together."""
        by_unit = sums_by(self.unit, terms)
        return float(terms.sum() / np.sqrt(np.max([by_unit @ by_unit, terms @ terms, 1e-300])))

    def foretold(self, outcomes: Floats) -> Iterator[tuple[Floats, str]]:
        """Regresses each row of `outcomes` on the observation, fitting each half on the other.

        It yields the centred predictions, with the names of the columns that make most of them.
        """
        features, sources = self._features
        predictions, slopes = np.zeros(outcomes.shape), np.zeros((len(sources), len(outcomes)))
        for fitted in (self.half, ~self.half):
            rows = features[fitted]
            gram = (rows.T @ rows).astype(float)
            ridge = np.diag(0.01 * gram.diagonal() + 1)
            cross = rows.T @ (outcomes[:, fitted] - outcomes.mean(1, keepdims=True)).T
            slope = np.linalg.solve(gram + ridge, cross)
            predictions[:, ~fitted] = (features[~fitted] @ slope).T
            slopes += slope * cross
        for predicted, parts in zip(predictions, slopes.T, strict=True):
            shares = sums_by(sources, parts, 1)
            leading = [at for at in np.argsort(-shares)[:3] if shares[at] >= shares.max() / 4]
            yield predicted, " and ".join(self.predictors.observed[at].name for at in leading)

    @cached_property
    def _features(self) -> tuple[Singles, Integers]:
        values = np.ascontiguousarray(self.predictors.observation(self.shard)[:, :_MOST_REGRESSED])
        is_label = [not column.ordered for column in self.predictors.observed[:_MOST_REGRESSED]]
        coding = Coding.of(values, np.array(is_label))
        features = coding.features(values)
        return features - features.mean(0), coding.sources[coding.used]
