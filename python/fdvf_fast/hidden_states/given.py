"""A user's model as a chain over a log's cells. As in the theory, rewards are no evidence."""

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.model.pomdp import POMDP, tables_of

MOST_STATES = 1024


def given_chain(model: POMDP, study: Study) -> tuple[Tokenizer, Chain]:
    """Tables that vary by step are averaged, which changes the features but not their validity."""
    tables, cells = tables_of(model), Alphabet.of_cells(study.vocabulary)
    if tables.states > MOST_STATES:
        raise InputError(
            f"Beliefs takes models of up to {MOST_STATES:,} states, not {tables.states:,}. "
            "Pass a coarser model, or use Beliefs() to fit one."
        )
    observation, action = cell_indices(model, study)
    live = ~tables.terminal
    emission = np.mean([table.toarray() for table in tables.emissions], axis=0)[live]
    moves = np.mean([tables.transition(step) for step in range(len(tables.transitions))], axis=0)
    moves = moves[:, live][:, :, live]
    going_on = moves.sum(2)
    ends = bool(tables.terminal.any())
    outcomes = np.stack([going_on, 1 - going_on][: 1 + ends], axis=1)
    evidence = emission.T[observation][:, None] * outcomes[action]
    tokenizer = Tokenizer(cells, np.empty((cells.actions, 0)), ends, study.steps)
    move_of_token = np.repeat(action, 1 + ends).astype(np.uint32)
    transition = moves / np.maximum(going_on, 1e-300)[..., None]
    evidence = evidence.reshape(-1, len(emission))
    return tokenizer, Chain.of(tables.initial[live], evidence, move_of_token, transition)


def cell_indices(model: POMDP, study: Study) -> tuple[Integers, Integers]:
    """The model's number for each cell's observation and action."""
    vocabulary = study.vocabulary
    if vocabulary.observations.width != 1:
        raise InputError("A given model needs logs whose observation is one column.")
    labels = vocabulary.observations.to_series()
    observations = _indices("observation", labels, model.observation_names, model.n_observations)
    actions = _indices("action", vocabulary.actions, model.action_names, model.n_actions)
    return observations[vocabulary.cell_observation], actions[vocabulary.cell_action]


def _indices(kind: str, labels: pl.Series, names: tuple[str, ...] | None, size: int) -> Integers:
    known = {str(index): index for index in range(size)}
    if not labels.dtype.is_integer():
        known |= {name: index for index, name in enumerate(names or ())}
    indices = labels.cast(pl.String).replace_strict(known, default=-1).to_numpy()
    if indices.min() < 0:
        raise InputError(
            f"The log's {kind} {labels[int(indices.argmin())]!r} is not one of the model's {size}."
        )
    return indices.astype(np.int64)
