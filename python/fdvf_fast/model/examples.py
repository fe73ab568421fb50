"""These seeded models and policies serve examples, tests and benchmarks."""

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.model.pomdp import POMDP


def random_model(
    states: int = 4,
    observations: int = 16,
    actions: int = 4,
    seed: int = 0,
    *,
    observation_noise: float = 0.4,
    stickiness: float = 0.6,
    hidden_reward: float = 0.0,
    reward_noise: float = 0.0,
    terminal_probability: float = 0.0,
) -> POMDP:
    """Makes a model whose state persists, responds to actions, and shows through noise.

    Args:
        observation_noise: the share of emissions that ignore the state. The others fall among
            the state's typical observations, which it shares only if there are too few.
        stickiness: the chance that the state stays put. Otherwise it moves by a distribution
            that depends on the state and the action, and leans toward the action's favourite.
        hidden_reward: the share of the reward that the state sets, and not the observation.
            Mean rewards lie in [0, 1].
        reward_noise: the deviation of Gaussian noise on rewards.
        terminal_probability: the chance of ending, on average over states and actions. If it is
            positive, one terminal state is added.
    """
    random = np.random.default_rng(seed)
    initial = random.dirichlet(np.full(states, 5.0))
    pull = np.eye(states)[np.arange(actions) % states, None, :]
    drift = (random.dirichlet(np.full(states, 0.5), (actions, states)) + pull) / 2
    transition = stickiness * np.eye(states) + (1 - stickiness) * drift

    shared = min(states, observations)
    typical = np.arange(states)[:, None] % shared == np.arange(observations) % shared
    signal = typical * random.uniform(0.5, 1.5, typical.shape)
    signal /= signal.sum(axis=1, keepdims=True)
    emission = (1 - observation_noise) * signal + observation_noise / observations

    worth = random.permutation(np.linspace(0, 1, states))
    by_state = 0.7 * worth[:, None] + 0.3 * random.random((states, actions))
    seen_worth = worth @ typical / typical.sum(axis=0)
    by_observation = 0.7 * seen_worth[:, None] + 0.3 * random.random((observations, actions))

    if terminal_probability:
        spread = min(terminal_probability, 1 - terminal_probability) / 2
        ending = terminal_probability + spread * random.uniform(-1, 1, (actions, states, 1))
        transition = np.concatenate([transition * (1 - ending), ending], axis=2)
        transition = np.pad(transition, ((0, 0), (0, 1), (0, 0)))
        initial = np.pad(initial, (0, 1))
        emission = np.pad(emission, ((0, 1), (0, 0)))
        by_state = np.pad(by_state, ((0, 1), (0, 0)))
    return POMDP(
        initial,
        transition,
        emission,
        (1 - hidden_reward) * by_observation,
        state_reward=hidden_reward * by_state if hidden_reward else None,
        reward_noise=reward_noise,
        terminal=[states] if terminal_probability else [],
    )


def random_policy(model: POMDP, seed: int = 0, *, exploration: float = 0.4) -> Floats:
    """Makes a table [O, A] with one action per observation, mixed with uniform `exploration`."""
    chosen = np.random.default_rng(seed).integers(model.n_actions, size=model.n_observations)
    return (1 - exploration) * np.eye(model.n_actions)[chosen] + exploration / model.n_actions


def uniform_policy(model: POMDP) -> Floats:
    return np.full((model.n_observations, model.n_actions), 1 / model.n_actions)
