"""Tests work out exact answers from a model's dense mean reward."""

import numpy as np

from fdvf_fast.model.tables import at


def mean_reward(tables, step):
    """Gives the mean [S, O, A] of a model's whole reward."""
    mean = np.repeat(tables.state_reward(step)[:, None, :], tables.observations, axis=1)
    terms = tables.rewards.observation, tables.rewards.emission
    return sum((at(term, step) for term in terms if term), mean)
