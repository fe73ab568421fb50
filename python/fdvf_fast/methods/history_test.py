"""A test of whether the observation is a state: if so, the step before adds nothing to it."""

import numpy as np

from fdvf_fast.arrays import Codes, Floats, Integers
from fdvf_fast.features.alphabet import Alphabet
from fdvf_fast.features.returns import pilot_returns
from fdvf_fast.hidden_states.pilot import Pilot, ragged_indices
from fdvf_fast.study import Study

SAMPLE_ROWS = 250_000
LEAST_ROWS = 30
HISTORY_TEST_LIMIT = 4.5


def history_test(study: Study) -> float:
    """A z-score for how well the last cell, action or reward predicts what happens next.

    What happens is the reward plus the mean outlook of the next observation, less its mean in the
    row's own step and cell. If the observation is a state, these surprises are uncorrelated.
    """
    return study.shared("history test", lambda: _test(study)) if study.steps > 1 else 0.0


def _test(study: Study) -> float:
    cells = Alphabet.of_cells(study)
    pilot = Pilot.of(study, cells, SAMPLE_ROWS)
    alive = np.append(np.diff(pilot.starts), 0)
    step, episode = ragged_indices(alive)
    sums = pilot_returns(study, pilot).astype(float)
    reward = sums[:, 0]
    outlook = _group_mean(_groups(step, cells.observation[pilot.codes]), sums[:, 2])
    later = np.flatnonzero(step > 0)
    earlier = later - alive[step[later] - 1]
    happened = reward.copy()
    happened[earlier] += outlook[later]
    whole = (episode[later] < alive[step[later] + 1]) | ~pilot.censored[episode[later]]
    later, earlier = later[whole], earlier[whole]
    if not len(later):
        return 0.0
    own = _groups(step[later], pilot.codes[later])
    surprise = happened[later] - _group_mean(own, happened[later])
    surprise[np.abs(surprise) < 1e-6] = 0
    variance = _group_mean(own, surprise**2)
    last_cell = pilot.codes[earlier].astype(np.int64)
    last_reward = reward[earlier] - _group_mean(own, reward[earlier])
    last_reward[np.abs(last_reward) < 1e-6] = 0
    by_reward = surprise * last_reward, variance * last_reward**2
    return max(
        _chi_square_z(last_cell, surprise, variance),
        _chi_square_z(cells.action[last_cell].astype(np.int64), surprise, variance),
        _chi_square_z(np.zeros_like(last_cell), *by_reward),
    )


def _groups(step: Integers, codes: Codes) -> Integers:
    keys = step * (int(codes.max()) + 1) + codes
    return keys if keys.max() < 4 * len(keys) else np.unique(keys, return_inverse=True)[1]


def _group_mean(groups: Integers, values: Floats) -> Floats:
    return (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def _chi_square_z(groups: Integers, terms: Floats, variances: Floats) -> float:
    # With rare rewards, either estimate of a group's variance alone can be far too small.
    variance = np.maximum(np.bincount(groups, terms**2), np.bincount(groups, variances))
    used = (np.bincount(groups) >= LEAST_ROWS) & (variance > 0)
    if not used.any():
        return 0.0
    mean_square = np.mean(np.bincount(groups, terms)[used] ** 2 / variance[used])
    # Wilson and Hilferty's normal approximation.
    spread = 2 / (9 * np.count_nonzero(used))
    return float((np.cbrt(mean_square) - 1 + spread) / np.sqrt(spread))
