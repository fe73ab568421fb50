"""The chance of staying in the log, given all that was logged up to a row's reward."""

from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers, Singles
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.inferred import tree_values
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, ready
from fdvf_fast.store.shard import Shard

FEWEST_CUT_OFF = 20
"""With fewer cut-offs in the sample, they are taken to be at random."""
LEAST_STAYING = 0.1
"""No chance of staying is taken to be less than this share of its step's."""
MOST_FLOORED = 0.02
"""If a larger share of the episodes meets that floor, too few like them stay to stand for them."""


@dataclass(frozen=True)
class Staying:
    """It weighs the episodes that stay so that they stand for those that were cut off."""

    history: History
    inflation: Floats
    """At each step, this is one over the share that stays."""
    classifier: Classifier | None = None
    is_trusted: bool = False

    @staticmethod
    def of(study: Study, history: History, sample: Sample) -> "Task[Staying]":
        plain = Staying(history, sample.inflation)
        if sample.step_counts.censored[: sample.steps - 1].sum() < FEWEST_CUT_OFF:
            return ready(plain)
        return study.shared(Staying, lambda: ready(plain._fitted(sample)))

    @property
    def is_modelled(self) -> bool:
        return self.classifier is not None

    def weights(self, shard: Shard, rows: Described) -> tuple[Floats, Flags | None, Singles]:
        """Gives 1{stayed} / P(staying), and the rows at risk if any episodes are cut off.

        The last array has the product of those weights before each row, over its step's mean.
        """
        goes_on, cut = self._leaving(shard, rows)
        factor, stayed = self._factor(rows), np.ones(len(cut), np.float32)
        for step in range(1, min(shard.steps, len(self.inflation)) * self.is_modelled):
            before = slice(shard.starts[step - 1], shard.starts[step - 1] + shard.alive(step))
            stayed[shard.rows(step)] = stayed[before] * factor[before]
        at_risk = goes_on | cut if self.inflation.max() > 1 else None
        return goes_on * self.inflation[rows.step] * factor, at_risk, stayed

    def _fitted(self, sample: Sample) -> "Staying":
        rows = self.history.describe(sample.view)
        goes_on, cut = self._leaving(sample.shard, rows)
        weight, chosen = sample.shard.weights[rows.episode], self._can_leave(rows) & (goes_on | cut)
        classes: Integers = cut[chosen].astype(np.int64)
        classifier = Classifier.of(self._examples(rows).among(chosen), classes, weight[chosen])
        staying = replace(self, classifier=classifier)
        floored = weight @ (chosen & (staying._factor(rows) >= 1 / LEAST_STAYING))
        return replace(staying, is_trusted=bool(floored <= MOST_FLOORED * sample.mass[0]))

    def _factor(self, rows: Described) -> Floats:
        """Gives the share that stays at each row's step, over the row's own chance of it."""
        factor, asked = np.ones(len(rows.step)), self._can_leave(rows)
        if self.classifier is not None:
            stays = np.zeros(asked.sum(), np.int64)
            chance = self.classifier.chance(self._examples(rows).among(asked), stays)
            factor[asked] = 1 / np.maximum(chance * self.inflation[rows.step[asked]], LEAST_STAYING)
        return factor

    def _can_leave(self, rows: Described) -> Flags:
        return self.inflation[rows.step] > 1

    def _leaving(self, shard: Shard, rows: Described) -> tuple[Flags, Flags]:
        goes_on, cut = shard.leaving(len(self.inflation))
        return goes_on, cut & (rows.step < len(self.inflation) - 1)

    def _examples(self, rows: Described) -> Examples:
        odds = np.log(np.maximum(self.inflation - 1, 1e-6))[rows.step]
        after = np.column_stack([rows.action, self.history.paid(rows.reward).clip(-5, 5), odds])
        features, values = (
            np.hstack([part, after], dtype=np.float32)
            for part in (rows.features, tree_values(rows))
        )
        return Examples(features, values, rows.fold)
