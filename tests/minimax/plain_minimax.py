"""The features, moments and losses, written out row by row on padded arrays."""

import numpy as np


def one_hot(keys):
    """A column for each distinct key; None gives a row of zeros."""
    distinct = {key: index for index, key in enumerate(dict.fromkeys(keys)) if key is not None}
    return np.array([[key == other for other in distinct] for key in keys], float)


def window_keys(log, windows, step, episode):
    """The history and the future at a step of an episode, as tuples."""
    length = log.length[episode]

    def steps(first, stop):
        parts = log.observation, log.action, log.reward * windows.rewards
        return tuple(tuple(part[t, episode] for part in parts) for t in range(first, stop))

    history = steps(0 if windows.history is None else max(step - windows.history, 0), step)
    stop = np.inf if windows.future is None else step + windows.future
    if stop > length:
        return history, (*steps(step, length), bool(log.censored[episode]))
    if windows.rewards:
        return history, steps(step, stop)
    return history, (*steps(step, stop - 1), ("seen", log.observation[stop - 1, episode]))


def lag_rows(log, lags, step, episode, centres):
    """ψ and φ at a step of an episode, as the manual describes them."""
    (observations, actions), length = log.shape, log.length[episode]
    o, a, r = (part[:, episode] for part in (log.observation, log.action, log.reward))
    history = np.zeros((lags.history, observations + 1, actions))
    future = np.zeros((lags.future, observations + 1, actions))
    for lag, t in enumerate(range(step - 1, max(step - lags.history, 0) - 1, -1)):
        history[lag, o[t], a[t]], history[lag, -1, a[t]] = 1, r[t] - centres[t]
    for lead, t in enumerate(range(step, min(step + lags.future, length))):
        future[lead, o[t], a[t - 1] if lead else 0], future[lead, -1, a[t]] = 1, r[t] - centres[t]
    start = np.arange(lags.history + 1) == min(step, lags.history)
    return np.append(history, start), future.ravel()


def features_at(log, family, rows, centres):
    """ψ and φ for each (step, episode); zeros past the episode's end."""
    inside = np.array([step < log.length[episode] for step, episode in rows])
    if hasattr(family, "rewards"):
        keys = [
            window_keys(log, family, *row) if there else (None, None)
            for row, there in zip(rows, inside, strict=True)
        ]
        return tuple(one_hot(side) for side in zip(*keys, strict=True))
    pairs = [lag_rows(log, family, min(step, log.steps - 1), i, centres) for step, i in rows]
    return tuple(np.array(side) * inside[:, None] for side in zip(*pairs, strict=True))


def basis(features, weights):
    """Coefficients of a basis that is orthonormal under the weighted mean."""
    values, vectors = np.linalg.eigh(features.T * (weights / weights.sum()) @ features)
    kept = values > 1e-11 * values.max()
    return vectors[:, kept] / np.sqrt(values[kept])


def step_equations(log, policy, discount, family, centre):
    """Per step: (share, rows, c, N, A, Ê[φ]) with Ê[ψδ] = c + Nθ′ − Aθ, in orthonormal bases."""
    centres, sides = log.reward.sum(1) / log.alive.sum(1), []
    for step, alive in enumerate(log.alive):
        raw = features_at(log, family, [(step, i) for i in range(log.episodes)], centres)
        sides.append([side @ basis(side, 1.0 * alive) for side in raw])
    equations = []
    for step, alive in enumerate(log.alive):
        history, future = sides[step]
        ratio, rows = alive * policy.logged[step] / log.propensity[step], alive.sum()
        outcome = log.reward[step][:, None]
        if step + 1 < log.steps:
            going_on, following = log.alive[step + 1], sides[step + 1][1]
            cut = log.censored & (log.length == step + 1)
            mean, inflation = following[going_on].mean(0), 1 + cut.sum() / going_on.sum()
            following = np.outer(going_on | cut, mean) + inflation * (
                following - np.outer(going_on, mean)
            )
            outcome = np.hstack([outcome, discount * following])
        level = ratio @ outcome / ratio.sum() if centre and ratio.any() else 0
        backup = history.T @ (ratio[:, None] * (outcome - level) + level) / rows
        cross, mean = history.T @ future / rows, future.sum(0) / rows
        equations.append((rows / log.episodes, rows, backup[:, 0], backup[:, 1:], cross, mean))
    return equations


class Pooled:
    """Every row as a transition, with its weight in the pool."""

    def __init__(self, log, policy, family, centre=None):
        rows = [(t, i) for i in range(log.episodes) for t in range(log.length[i])]
        centres = np.full(log.steps, log.reward[log.alive].mean() if centre is None else centre)
        both = features_at(log, family, rows + [(t + 1, i) for t, i in rows], centres)
        self.history, (self.future, self.following) = both[0][: len(rows)], np.split(both[1], 2)
        self.step, self.episode = at = tuple(np.array(rows).T)
        self.reward, self.ratio = log.reward[at], (policy.logged / log.propensity)[at]
        self.observation, self.action = log.observation[at], log.action[at]
        self.goes_on = 1.0 * (self.step + 1 < log.length[self.episode])
        self.weight = np.array([_pool_weight(log, t, i, family.future) for t, i in rows])
        first = [(t == 0) * _pool_weight(log, t, i, family.future - 1) for t, i in rows]
        self.first_weight = np.array(first) / np.sum(first)

    def whitened(self):
        """ψ, φ and φ′ in orthonormal bases. A row that they miss gets the mean value."""
        share = self.weight / self.weight.sum()
        future_basis = basis(self.future, self.weight)
        future, following = self.future @ future_basis, self.following @ future_basis
        ones = share @ future
        future, following = (
            side + np.outer(there - side @ ones, ones)
            for side, there in ((future, 1.0), (following, self.goes_on))
        )
        return self.history @ basis(self.history, self.weight), future, following


def _pool_weight(log, step, episode, ahead):
    last = log.length[episode] - 1
    if step + ahead <= last:
        return 1.0
    if log.censored[episode] or step + ahead >= log.steps:
        return 0.0
    chance = 1.0
    for t in range(last, step + ahead):
        going_on = np.sum(log.length > t + 1)
        chance *= going_on / (going_on + np.sum(log.censored & (log.length == t + 1)))
    return chance


def table_losses(log, policy, discount, values, weights, weighted, centre, groups=None):
    """[values, weights, steps] and Ê[V(f₁)], from V and w as arrays [candidate, step, episode]."""
    going_on = np.append(log.alive.sum(1)[1:], 0)
    cut = np.bincount(log.length[log.censored] - 1, minlength=log.steps)
    inflation = np.append(1, np.cumprod(1 + cut / np.maximum(going_on, 1)))
    share = inflation[log.length - 1] * ~log.censored
    values, weights = values * log.alive, weights * log.alive
    ratio = log.alive * policy.logged / log.propensity
    outcome = log.reward + discount * np.pad(values[:, 1:], ((0, 0), (0, 1), (0, 0)))
    mass = np.maximum(ratio @ share, 1e-300)
    level = centre * ((ratio * outcome) @ share / mass)[..., None]
    terms = (ratio * (outcome - level) + level - values)[:, None] * weights
    means = terms @ share / share.sum()
    first_values = values[:, 0] @ share / share.sum()
    if not weighted:
        losses = means - weights**2 @ share / share.sum() / 2
        losses[..., 0] = means[..., 0] ** 2 / 2
        return losses, first_values
    if groups is not None:
        members = [share * (groups == group) for group in np.unique(groups[share > 0])]
        means = np.median([terms @ part / part.sum() for part in members], axis=0)
    return np.abs(means), first_values
