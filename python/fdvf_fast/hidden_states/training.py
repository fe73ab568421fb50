"""Raising a model's likelihood: fast and rough on small batches, then exactly on all episodes."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats, Indices, Integers
from fdvf_fast.hidden_states.chain import ExpectedCounts
from fdvf_fast.hidden_states.model import PROBABILITY_AXES, LearnedModel

EXPLORING_STEPS = 100
EXPLORING_ROWS = 4_000
LEARNING_RATE = 0.3
# (updates, rows in each, the weight of each against those before)
SETTLING = ((20, 15_000, 0.7), (6, 120_000, 0.5))
TOLERANCE = 0.5
"""The gain in log-likelihood of a whole cycle below which EM has converged."""


@dataclass(frozen=True)
class Trainer:
    starts: Integers
    tokens: Indices
    episodes: Indices
    rows: int
    random: np.random.Generator

    def _expect(self, model: LearnedModel, rows: int) -> tuple[ExpectedCounts, float]:
        """The counts of a batch of about `rows` rows, and its share of all episodes."""
        size = max(round(len(self.episodes) * rows / self.rows), 8)
        batch = self.episodes
        if size < len(batch):
            batch = np.sort(batch[self.random.integers(len(batch), size=size)])
        return model.chain.expect(self.starts, self.tokens, batch)[0], len(batch) / len(
            self.episodes
        )

    def explore(self, model: LearnedModel) -> LearnedModel:
        """Adam on the logits, with EM's expected counts as the gradient.

        Plain EM crawls along the plateaus where clones of a state have yet to part.
        """
        logits = [np.log(table) for table in model.tables]
        means = [np.zeros_like(table) for table in logits]
        squares = [np.zeros_like(table) for table in logits]
        for step in range(1, EXPLORING_STEPS + 1):
            counts = model.count_tables(self._expect(model, EXPLORING_ROWS)[0])
            for index, (table, axis) in enumerate(zip(model.tables, PROBABILITY_AXES, strict=True)):
                gradient = counts[index] - table * counts[index].sum(axis, keepdims=True)
                means[index] += 0.3 * (gradient - means[index])
                squares[index] += 0.05 * (gradient**2 - squares[index])
                size = np.sqrt(squares[index] / (1 - 0.95**step)) + 1e-3
                logits[index] += LEARNING_RATE / (1 - 0.7**step) * means[index] / size
            model = LearnedModel.from_logits(model.tokenizer, logits)
        return model

    def settle(self, model: LearnedModel) -> tuple[LearnedModel, Floats]:
        """Stepwise EM on growing batches. Also returns the rows that each state holds."""
        running = None
        for updates, rows, weight in SETTLING:
            for _ in range(updates):
                counts, share = self._expect(model, rows)
                fresh = 1.0 if running is None or share == 1 else weight
                running = (running or counts).blended(1 - fresh, counts, fresh / share)
                model = LearnedModel.maximising(model.tokenizer, running, 0.02 / share)
        assert running is not None
        return model, running.tokens.sum(0)

    def step(self, model: LearnedModel) -> tuple[LearnedModel, float]:
        """One exact EM step, and the log-likelihood before it."""
        counts, log_likelihood = model.chain.expect(self.starts, self.tokens, self.episodes)
        return LearnedModel.maximising(model.tokenizer, counts), log_likelihood

    def converge(self, model: LearnedModel, cycles: int) -> tuple[LearnedModel, bool]:
        """EM with squared extrapolation (Varadhan & Roland 2008), and whether it converged."""
        previous, longest = -np.inf, 4.0
        for _ in range(cycles):
            first, start = self.step(model)
            if start - previous < TOLERANCE:
                return first, True
            second, middle = self.step(first)
            leap, length = _extrapolated(model, first, second, longest)
            landed, end = self.step(leap)
            model = landed if end >= middle else second
            longest = max(2 * length, 4.0) if end >= middle else max(length / 4, 1.0)
            previous = start
        return model, False


def _extrapolated(
    start: LearnedModel, first: LearnedModel, second: LearnedModel, longest: float
) -> tuple[LearnedModel, float]:
    # Square roots keep probabilities positive, and weigh changes as the likelihood does.
    roots = [[np.sqrt(table) for table in model.tables] for model in (start, first, second)]
    velocity = [b - a for a, b, _ in zip(*roots, strict=True)]
    bend = [c - 2 * b + a for a, b, c in zip(*roots, strict=True)]
    speed, curve = (sum(float(np.vdot(part, part)) for part in parts) for parts in (velocity, bend))
    length = float(np.clip(np.sqrt(speed / max(curve, 1e-300)), 1.0, longest))
    leaps = [
        np.maximum(a + 2 * length * v + length**2 * b, 0.1 * c)
        for a, c, v, b in zip(roots[0], roots[2], velocity, bend, strict=True)
    ]
    return LearnedModel.from_logits(start.tokenizer, [2 * np.log(leap) for leap in leaps]), length
