"""Fitting a model to a pilot sample, with its number of states chosen on held-out episodes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import entr

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.features.alphabet import Indices
from fdvf_fast.features.grouping import compact_alphabet
from fdvf_fast.hidden_states.model import LearnedModel
from fdvf_fast.hidden_states.pilot import Pilot
from fdvf_fast.hidden_states.starts import anchored, cloned
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.hidden_states.training import Trainer
from fdvf_fast.study import Study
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
NOISY_EMISSION = 1.0
"""In nats."""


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
    pilot: Pilot
    starts: Integers
    """The pilot's steps that were fitted."""
    tokens: Indices
    candidates: list[Candidate]
    """The best of each size tried, smallest first."""

    @staticmethod
    def of(study: Study, every_size: bool = False) -> "Search":
        every_size = every_size or bool(study.alive.sum() < AMPLE_ROWS)
        sizes = [size for size in FRESH_SIZES if every_size or size == max(FRESH_SIZES)]
        return study.shared(("search", every_size), lambda: _search(study, sizes))

    @property
    def best(self) -> Candidate:
        return max(self.candidates, key=lambda candidate: candidate.held_out.mean())

    @property
    def smallest(self) -> LearnedModel:
        """The smallest model that the best does not clearly beat."""
        return next(part.model for part in self.candidates if not self.best.beats(part))

    @property
    def roomy(self) -> LearnedModel:
        """For features: spare states cost little, and a missing one biases the estimate."""
        fresh = [part for part in self.candidates if part.model.states <= max(FRESH_SIZES)]
        adequate = [part.model for part in fresh if not self.best.beats(part)]
        return adequate[-1] if adequate else self.smallest

    @property
    def outgrown(self) -> bool:
        """Whether the log may need more states than the chosen model has.

        So it may if the largest model allowed was still a gain, or if a large one has noisy
        observations: their noise drowns what the missing states would add to the likelihood.
        """
        chosen = next(part for part in self.candidates if part.model is self.smallest)
        model = chosen.model
        if model.states > max(FRESH_SIZES) and chosen is self.candidates[-1]:
            return True
        entropy = np.average(entr(model.emission).sum(0), weights=chosen.occupancy)
        return model.states >= LARGE_MODEL and bool(entropy > NOISY_EMISSION)

    def held_out_likelihoods(self) -> dict[int, float]:
        return {part.model.states: float(part.held_out.mean()) for part in self.candidates}


def _search(study: Study, sizes: list[int]) -> Search:
    alphabet = compact_alphabet(study)
    if alphabet.size > MOST_CELLS:
        raise InputError(
            f"Fitting a model takes up to {MOST_CELLS:,} pairs of an action and a group of "
            f"observations, and this log has {alphabet.size:,}. Merge some of its actions."
        )
    pilot = Pilot.of(study, alphabet)
    ended = study.alive[:-1] - study.alive[1:] - study.dataset.censored[: study.steps - 1]
    tokenizer = Tokenizer.for_pilot(alphabet, pilot, bool(ended.any()), study.steps)
    tokens = tokenizer.tokens(pilot.starts, pilot.codes, pilot.reward, pilot.censored)
    episodes = np.arange(pilot.episodes, dtype=np.uint32)
    every = HELD_OUT_EVERY if pilot.episodes >= 1000 else 4
    held_out = episodes[::every].copy()
    training = np.delete(episodes, held_out) if pilot.episodes > 1 else episodes
    # At the horizon it is not known whether an episode would have ended.
    starts = pilot.starts[: study.steps] if ended.any() else pilot.starts
    trainer = partial(Trainer, starts, tokens, training, int(pilot.lengths[training].sum()))
    counts = np.bincount(tokens, minlength=alphabet.size * tokenizer.outcomes).astype(float)

    def train(start: LearnedModel, random: np.random.Generator) -> Candidate:
        model, occupancy = trainer(random).settle(trainer(random).explore(start))
        likelihoods = model.chain.log_likelihood(starts, tokens, held_out)
        return Candidate(model, occupancy, likelihoods, len(tokens) / pilot.episodes)

    def fresh(attempt: int) -> Candidate:
        random = np.random.default_rng([study.seed, attempt])
        return train(anchored(tokenizer, counts, sizes[attempt], random), random)

    tried = sorted(ordered_map(fresh, range(len(sizes))), key=lambda part: part.held_out.mean())
    by_size = {part.model.states: part for part in tried}
    candidates = [by_size[size] for size in sorted(by_size)]
    random = np.random.default_rng([study.seed, len(FRESH_SIZES)])
    affordable = np.sqrt(len(tokens) / ROWS_PER_TRANSITION / alphabet.actions)
    while 2 * (last := candidates[-1]).model.states <= min(MOST_STATES, affordable):
        candidates.append(
            train(cloned(last.model, last.occupancy, 2 * last.model.states, random), random)
        )
        if not candidates[-1].beats(last):
            break
    return Search(pilot, starts, tokens, candidates)
