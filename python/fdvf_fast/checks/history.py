"""A test of whether the observation is a state: if so, the step before adds nothing to it."""

import numpy as np

from fdvf_fast.arrays import Codes, Floats, Integers
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tally import rewards
from fdvf_fast.engine.tasks import Task, early

LEAST_ROWS = 30
HISTORY_TEST_LIMIT = 4.5


def history_test(study: Study) -> Task[float]:
    """A z-score for how well the last cell, action or reward predicts what happens next.

    What happens is the reward plus the mean outlook of the next observation, less its mean in the
    row's own step and cell. If the observation is a state, these surprises are uncorrelated.
    """

    def test() -> Task[float]:
        if study.steps == 1 or study.is_wide:
            return 0.0
        yield from early(study.sample(), rewards(study))
        return _test((yield from study.sample()), (yield from Returns.of(study)))

    return study.shared("history test", test)


def _test(sample: Sample, returns: Returns) -> float:
    vocabulary, cell, censored = sample.vocabulary, sample.cell, sample.shard.censored
    alive, (step, episode) = np.append(sample.alive, 0), sample.places()
    sums = returns.of_sample(sample)
    reward = sums[:, 0]
    outlook = _group_mean(_groups(step, vocabulary.cell_observation[cell]), sums[:, 2])
    later = np.flatnonzero(step > 0)
    earlier = later - alive[step[later] - 1]
    happened = reward.copy()
    happened[earlier] += outlook[later]
    if censored is not None:
        whole = (episode[later] < alive[step[later] + 1]) | ~censored[episode[later]]
        later, earlier = later[whole], earlier[whole]
    if not len(later):
        return 0.0
    group = _groups(step[later], cell[later])
    surprise = happened[later] - _group_mean(group, happened[later])
    surprise[np.abs(surprise) < 1e-6] = 0
    variance = _group_mean(group, surprise**2)
    last_cell = cell[earlier].astype(np.int64)
    last_reward = reward[earlier] - _group_mean(group, reward[earlier])
    last_reward[np.abs(last_reward) < 1e-6] = 0
    by_reward = surprise * last_reward, variance * last_reward**2
    return max(
        _chi_square_z(last_cell, surprise, variance),
        _chi_square_z(vocabulary.cell_action[last_cell].astype(np.int64), surprise, variance),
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
