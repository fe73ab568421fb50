"""Models and logs whose true values are known, and which are hard in a known way."""

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.model.examples import uniform_policy
from fdvf_fast.model.pomdp import tables_of
from model_rewards import mean_reward


def coin_log(episodes, steps, seed=0):
    """Fair actions and one observation, with two uniform draws a row to build the rest from."""
    random, rows = np.random.default_rng(seed), episodes * steps
    return pl.DataFrame(
        {
            "episode": np.arange(rows) // steps,
            "step": np.arange(rows) % steps,
            "observation": 0,
            "action": random.integers(2, size=rows),
            "propensity": 0.5,
            "luck": random.random(rows),
            "draw": random.random(rows),
        }
    )


def maze(seed, states, observations, actions, slip, blur=0.0):
    """Each action leads to a random state, many of which look alike. Two of them pay."""
    random, stay = np.random.default_rng(seed), np.eye(states)
    moves = (1 - slip) * stay[random.integers(states, size=(actions, states))] + slip * stay
    seen = (1 - blur) * np.eye(observations)[np.arange(states) % observations] + blur / observations
    paid = np.zeros((states, actions))
    paid[random.integers(states, size=2)] = 1
    return ff.POMDP(np.full(states, 1 / states), moves, seen, state_reward=paid)


def improved_policy(model, exploration, steps=30):
    """A step of policy improvement on the uniform policy, so that it steers the hidden state."""
    tables = tables_of(model)
    moves, visits = tables.transition(0), [tables.initial]
    for _ in range(steps - 1):
        visits.append(visits[-1] @ moves.mean(0))
    value, gain = np.zeros(tables.states), 0
    for visit in reversed(visits):
        q = mean_reward(tables, 0) + (moves @ value).T[:, None]
        gain += np.einsum("s,so,soa->oa", visit, tables.emission(0), q)
        value = (tables.emission(0) * q.mean(2)).sum(1)
    greedy = np.eye(model.n_actions)[gain.argmax(1)]
    return (1 - exploration) * greedy + exploration * uniform_policy(model)


def steered(model, episodes, horizon, exploration=0.2, seed=0):
    """A log of uniform actions, an improved target, and its true value."""
    target = improved_policy(model, exploration)
    logs = model.simulate(uniform_policy(model), episodes, horizon, seed=seed)
    return logs, target, model.value(target, horizon)
