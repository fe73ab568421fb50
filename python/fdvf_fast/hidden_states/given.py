"""A user's model as a chain over a log's cells. As in the theory, rewards are no evidence."""

import numpy as np

from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.model.pomdp import POMDP, tables_of
from fdvf_fast.model.tables import cell_codes

MOST_STATES = 1024


def given_chain(model: POMDP, study: Study) -> tuple[Tokenizer, Chain]:
    """Tables that vary by step are averaged, which changes the features but not their validity."""
    tables, cells = tables_of(model), Alphabet.of_cells(study.vocabulary)
    if tables.states > MOST_STATES:
        raise InputError(
            f"Beliefs takes models of up to {MOST_STATES:,} states, not {tables.states:,}. "
            "Pass a coarser model, or use Beliefs() to fit one."
        )
    observation, action = cell_codes(study.vocabulary, *tables.codebooks)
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
