"""Where the search for a model starts: from the observations, or from a smaller model."""

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.hidden_states.model import LearnedModel
from fdvf_fast.hidden_states.tokens import Tokenizer

STAYING = 0.3
UNSEEN_ROWS = 1e-4
# A state with less than this share of the rows is not worth cloning.
DEAD_STATE = 1e-5
# Each distribution of a clone is mixed with this much of the uniform one, so that it can move.
LOOSENING = 1e-3


def anchored(
    tokenizer: Tokenizer, token_counts: Floats, states: int, random: np.random.Generator
) -> LearnedModel:
    """Draws a model whose states each lean toward one observation."""
    alphabet = tokenizer.alphabet
    counts = token_counts.reshape(alphabet.size, tokenizer.outcomes, 1)
    share = np.bincount(alphabet.observation, counts.sum((1, 2)) + 1e-9) / counts.sum()
    if states >= len(share):
        anchors = np.repeat(np.arange(len(share)), _apportion(share, states))
    else:
        spaced = (np.arange(states) + random.random()) / states * np.sqrt(share).sum()
        anchors = np.cumsum(np.sqrt(share)).searchsorted(spaced)
    leaning = (np.arange(len(share))[:, None] == anchors) / share[:, None]
    leaning += 0.1 * random.exponential(size=leaning.shape)
    taste = random.gamma(2, size=(alphabet.actions, tokenizer.outcomes, states))
    tokens = counts * leaning[alphabet.observation][:, None] * taste[alphabet.action]
    moves = random.dirichlet(np.ones(states), (alphabet.actions, 1, states))
    moves = np.repeat((1 - STAYING) * moves + STAYING * np.eye(states), tokenizer.bins, 1)
    seen = np.zeros_like(leaning)
    np.add.at(seen, alphabet.observation, tokens.sum(1))
    tables = np.ones(states), seen + UNSEEN_ROWS, tokens + UNSEEN_ROWS, moves
    return LearnedModel.normalised(tokenizer, tables)


def cloned(
    model: LearnedModel, occupancy: Floats, states: int, random: np.random.Generator
) -> LearnedModel:
    """Makes a larger model whose states are shaken copies, more of them for the busier states."""
    copies = _apportion(np.sqrt(occupancy) * (occupancy > DEAD_STATE * occupancy.sum()), states)
    source = np.repeat(np.arange(model.states), copies)

    def shaken(table: Floats, axis: int, noise: float, shape: tuple[int, ...] = ()) -> Floats:
        table = table * np.exp(noise * random.standard_normal(shape or table.shape))
        table = np.divide(table, table.sum(axis, keepdims=True), order="C")
        return (1 - LOOSENING) * table + LOOSENING / table.shape[axis]

    transition = model.transition[:, :, source][..., source] / copies[source]
    return LearnedModel(
        model.tokenizer,
        shaken(model.initial[source] / copies[source], 0, 1.0),
        shaken(model.emission[:, source], 0, 0.2),
        shaken(model.outcome[..., source], 1, 0.2),
        shaken(transition, 3, 1.0, (len(transition), 1, states, states)),
    )


def _apportion(weights: Floats, seats: int) -> Integers:
    """Gives one seat for each positive weight, and the rest in proportion."""
    held = (weights > 0).astype(np.int64)
    for _ in range(seats - int(held.sum())):
        held[np.argmax(weights / (held + 0.5))] += 1
    return held
