"""Fitting a model to a pilot sample, with its number of states chosen on held-out episodes."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats, Indices, Integers
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.errors import InputError
from fdvf_fast.hidden_states.grouping import SAMPLE_ROWS, compact_alphabet
from fdvf_fast.hidden_states.model import LearnedModel
from fdvf_fast.hidden_states.starts import anchored, cloned
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.hidden_states.training import Trainer
from fdvf_fast.threads import ordered_map

FRESH_SIZES = (8, 8, 4, 2)
"""Each is fitted from a random start; larger models grow out of the best of the largest."""
AMPLE_ROWS = 300_000
"""From here on, spare states do features no harm, and the smaller sizes need no trial."""
MOST_STATES = 64
MOST_CELLS = 4096
HELD_OUT_EVERY = 10
SIGNIFICANT = 2.0
ROWS_PER_TRANSITION = 50
"""The rows needed for each entry of a model's transition tables before it may double."""
LARGE_MODEL = 32
LEAST_GAIN = 4e-4
"""Per row, for a large model: smaller gains come from its longer training, not from its states."""


@dataclass(frozen=True)
class Candidate:
    model: LearnedModel
    occupancy: Floats
    held_out: Floats
    """The log-likelihood of each held-out episode."""
    rows_per_episode: float

    def beats(self, other: "Candidate") -> bool:
        gain = self.held_out - other.held_out
        # Deterministic logs leave no noise, and a gain too small to matter must not count.
        floor = 1e-4 * abs(float(other.held_out.mean()))
        if self.model.states >= LARGE_MODEL:
            floor = max(floor, LEAST_GAIN * self.rows_per_episode)
        return bool(gain.mean() > max(SIGNIFICANT * gain.std() / np.sqrt(len(gain)), floor))


@dataclass(frozen=True)
class Search:
    sample: Sample
    tokenizer: Tokenizer
    starts: Integers
    """The sample's steps that are fitted."""
    tokens: Indices
    training: Indices
    held_out: Indices

    @staticmethod
    def of(study: Study) -> "Task[Search]":
        yield from early(compact_alphabet(study), study.sample(SAMPLE_ROWS))
        alphabet, sample = (
            (yield from compact_alphabet(study)),
            (yield from study.sample(SAMPLE_ROWS)),
        )
        _refuse_large(alphabet)
        ends = bool(study.step_counts.ended[: study.steps - 1].any())
        tokenizer = Tokenizer.fitted(alphabet, sample, ends, study.steps)
        episodes = np.arange(sample.episodes, dtype=np.uint32)
        held_out = episodes[:: HELD_OUT_EVERY if sample.episodes >= 1000 else 4].copy()
        training = np.delete(episodes, held_out) if sample.episodes > 1 else episodes
        # At the horizon it is not known whether an episode would have ended.
        starts = sample.starts[: study.steps] if ends else sample.starts
        return Search(sample, tokenizer, starts, tokenizer.tokens(sample), training, held_out)

    def candidates(self, every_size: bool = False) -> list[Candidate]:
        """The best of each size that is fitted from a random start, smallest first."""
        every_size = every_size or self.sample.rows < AMPLE_ROWS
        sizes = [size for size in FRESH_SIZES if every_size or size == max(FRESH_SIZES)]
        tokenizer = self.tokenizer
        counts = np.bincount(self.tokens, minlength=tokenizer.alphabet.size * tokenizer.outcomes)

        def fresh(attempt: int) -> Candidate:
            random = np.random.default_rng([self.sample.seed, attempt])
            return self._train(
                anchored(tokenizer, counts.astype(float), sizes[attempt], random), random
            )

        tried = sorted(ordered_map(fresh, range(len(sizes))), key=lambda part: part.held_out.mean())
        by_size = {part.model.states: part for part in tried}
        return [by_size[size] for size in sorted(by_size)]

    def may_grow(self, last: Candidate) -> bool:
        affordable = np.sqrt(
            len(self.tokens) / ROWS_PER_TRANSITION / self.tokenizer.alphabet.actions
        )
        return bool(2 * last.model.states <= min(MOST_STATES, affordable))

    def grown(self, last: Candidate) -> Candidate | None:
        """With twice the states, if the sample has rows enough for them."""
        if not self.may_grow(last):
            return None
        states = 2 * last.model.states
        random = np.random.default_rng([self.sample.seed, states])
        return self._train(cloned(last.model, last.occupancy, states, random), random)

    def _train(self, start: LearnedModel, random: np.random.Generator) -> Candidate:
        rows = int(
            np.minimum(
                self.sample.shard.lengths(self.training.astype(np.int64)), self.sample.steps
            ).sum()
        )
        trainer = Trainer(self.starts, self.tokens, self.training, rows, random)
        model, occupancy = trainer.settle(trainer.explore(start))
        likelihoods = model.chain.log_likelihood(self.starts, self.tokens, self.held_out)
        return Candidate(model, occupancy, likelihoods, len(self.tokens) / self.sample.episodes)

    @staticmethod
    def adequate(candidates: list[Candidate]) -> list[Candidate]:
        """Those that the best does not clearly beat."""
        best = max(candidates, key=lambda candidate: candidate.held_out.mean())
        return [candidate for candidate in candidates if not best.beats(candidate)]


def _refuse_large(alphabet: Alphabet) -> None:
    if alphabet.size > MOST_CELLS:
        raise InputError(
            f"Fitting a model takes up to {MOST_CELLS:,} pairs of an action and a group of "
            f"observations, and this log has {alphabet.size:,}. Merge some of its actions."
        )
