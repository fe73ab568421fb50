"""Fitting a model to a pilot sample, with its number of states chosen on held-out episodes."""

from dataclasses import dataclass, field, replace

import numpy as np

from fdvf_fast.arrays import Floats, Integers, sums_by
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.errors import InputError
from fdvf_fast.hidden_states.grouping import SAMPLE_ROWS, compact_alphabet
from fdvf_fast.hidden_states.model import LearnedModel, TokenRows
from fdvf_fast.hidden_states.starts import anchored, cloned
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.store.shard import ragged_indices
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
"""A model may double only if each entry of its transition tables then has so many rows."""
LARGE_MODEL = 32
LEAST_GAIN = 4e-4
"""A large model that gains less for each row owes that to its longer training, not its states."""
REVEALING = 0.05
"""A reward shows the next observation if that adds so much to its log-likelihood."""


@dataclass(frozen=True)
class TriedModel:
    model: LearnedModel
    occupancy: Floats
    held_out: Floats
    """This is the log-likelihood of each held-out episode."""
    rows_per_episode: float

    def beats(self, other: "TriedModel") -> bool:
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
    training: TokenRows
    held_out: TokenRows
    of_rewards: Floats | float = 0.0
    """If the tokens leave rewards out, this is their log-likelihood in each held-out episode."""
    _fresh: dict[int, TriedModel] = field(default_factory=dict)

    @staticmethod
    def of(study: Study) -> "Task[Search]":
        alphabet, sample = yield from both(compact_alphabet(study), study.sample(SAMPLE_ROWS))
        _refuse_large(alphabet)
        ends = bool(study.step_counts.ended[: study.steps - 1].any())
        tokenizer = Tokenizer.fitted(alphabet, sample, ends, study.steps)
        episodes = np.arange(sample.episodes, dtype=np.uint32)
        held_out = episodes[:: HELD_OUT_EVERY if sample.episodes >= 1000 else 4].copy()
        training = np.delete(episodes, held_out) if sample.episodes > 1 else episodes
        # At the horizon it is not known whether an episode would have ended.
        rows = sample.starts[: study.steps] if ends else sample.starts, tokenizer.tokens(sample)
        return Search(sample, tokenizer, TokenRows(*rows, training), TokenRows(*rows, held_out))

    def with_or_without_rewards(self) -> "Search":
        """Leaves rewards out of the model, if the next observation explains them better.

        States would otherwise multiply to carry that observation or, for an outcome that is booked
        at the end, to count the steps.
        """
        of_rewards = self._rewards_by_next_observation()
        if of_rewards is None:
            return self
        tokenizer = replace(self.tokenizer, edges=self.tokenizer.edges[:, :0])
        tokens = tokenizer.tokens(self.sample)
        training, held_out = (
            part._replace(tokens=tokens) for part in (self.training, self.held_out)
        )
        rival = Search(self.sample, tokenizer, training, held_out, of_rewards)
        with_rewards, without = ordered_map(lambda search: search.fresh(0), (self, rival))
        return rival if without.beats(with_rewards) else self

    def _rewards_by_next_observation(self) -> Floats | None:
        """Gives Σ log P(bin | action, next observation or none) for each held-out episode, if that
        is clearly more than the row's own cell gives."""
        tokenizer, (starts, tokens, episodes) = self.tokenizer, self.held_out
        alphabet, alive = tokenizer.alphabet, episodes.searchsorted(np.diff(self.sample.starts))
        step, place = ragged_indices(alive)
        rows = self.sample.starts[step] + episodes[place]
        symbol, outcome = np.divmod(tokens[rows], tokenizer.outcomes)
        following, later = np.full(len(step), alphabet.observations), np.flatnonzero(step)
        following[later - alive[step[later] - 1]] = alphabet.observation[symbol[later]]

        def likelihoods(context: Integers) -> Floats:
            # Each row is left out of the counts that predict it.
            pair = context * tokenizer.bins + outcome % tokenizer.bins
            alike, rows = (np.bincount(codes)[codes] for codes in (pair, context))
            logs = np.log((alike - 1 + 1 / tokenizer.bins) / rows)
            return sums_by(place, logs * (step < len(starts) - 1))

        by_next = likelihoods(following * alphabet.actions + alphabet.action[symbol])
        gain = (by_next - likelihoods(symbol.astype(np.int64))).sum()
        return by_next if gain > REVEALING * len(step) else None

    def fresh(self, attempt: int) -> TriedModel:
        """Fits a model of one of `FRESH_SIZES` from a random start."""
        if attempt not in self._fresh:
            random = np.random.default_rng([self.sample.seed, attempt])
            kinds = len(self.tokenizer.move_of_token)
            counts = np.bincount(self.training.tokens, minlength=kinds).astype(float)
            start = anchored(self.tokenizer, counts, FRESH_SIZES[attempt], random)
            self._fresh[attempt] = self._train(start, random)
        return self._fresh[attempt]

    def candidates(self, every_size: bool = False) -> list[TriedModel]:
        """Gives the best fresh model of each size that could be chosen, smallest first."""
        sizes = 4 if every_size else 3 if self.sample.rows < AMPLE_ROWS else 2
        tried = sorted(ordered_map(self.fresh, range(sizes)), key=lambda part: part.held_out.mean())
        if sizes == 3 and tried[-1].model.states < FRESH_SIZES[0]:
            return self.candidates(every_size=True)
        by_size = {part.model.states: part for part in tried}
        return [by_size[size] for size in sorted(by_size)]

    def grown(self, last: TriedModel) -> TriedModel | None:
        """Fits a model with twice the states, if the sample has rows enough for them."""
        states, actions = 2 * last.model.states, self.tokenizer.alphabet.actions
        if states > MOST_STATES or states**2 * actions * ROWS_PER_TRANSITION > self.sample.rows:
            return None
        random = np.random.default_rng([self.sample.seed, states])
        return self._train(cloned(last.model, last.occupancy, states, random), random)

    def _train(self, start: LearnedModel, random: np.random.Generator) -> TriedModel:
        model, occupancy = start.trained(self.training, int(random.integers(2**63)))
        likelihoods = model.chain.log_likelihood(*self.held_out) + self.of_rewards
        return TriedModel(model, occupancy, likelihoods, self.sample.rows / self.sample.episodes)


def adequate(candidates: list[TriedModel]) -> list[TriedModel]:
    """Keeps the candidates that the best does not clearly beat."""
    best = max(candidates, key=lambda candidate: candidate.held_out.mean())
    return [candidate for candidate in candidates if not best.beats(candidate)]


def _refuse_large(alphabet: Alphabet) -> None:
    if alphabet.size > MOST_CELLS:
        raise InputError(
            f"Fitting a model takes up to {MOST_CELLS:,} pairs of an action and a group of "
            f"observations, and this log has {alphabet.size:,}. Merge some of its actions."
        )
