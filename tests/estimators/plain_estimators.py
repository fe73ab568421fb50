"""Each estimator in plain NumPy, on padded arrays. Each returns (value, standard error)."""

from types import SimpleNamespace

import numpy as np
from scipy import stats


def divide(numerator, denominator, otherwise=0.0):
    some = denominator > 0
    return np.where(some, numerator / np.where(some, denominator, 1), otherwise)


def summary(value, influence):
    return value, influence.std(ddof=1) / np.sqrt(len(influence))


def ratios(log, policy):
    return np.where(log.alive, policy.logged / log.propensity, 1.0)


def going_on(log, step):
    """Who has a next step in the log, who was cut off before one, and the former's weight."""
    stays, cut = log.length > step + 1, log.censored & (log.length == step + 1)
    return stays, cut, 1 + cut.sum() / max(stays.sum(), 1)


def weights(log, policy):
    factors = ratios(log, policy)
    for step in range(log.steps - 1):
        stays, cut, inflation = going_on(log, step)
        factors[step + 1] *= np.where(stays, inflation, ~cut)
    return factors.cumprod(0)


def backed_up(log, step, next_value, discount):
    stays, cut, inflation = going_on(log, step)
    mean = next_value[stays].mean() if stays.any() else 0.0
    later = np.where(stays, mean + inflation * (next_value - mean), cut * mean)
    return log.reward[step] + discount * later


def cell_sums(log, policy, step, y, by_observation):
    """Σμy and Σμ as [O, A], the step's mean, and each row's mean of the others in its cell."""
    alive, cell = log.alive[step], (log.observation[step], log.action[step])
    ratio = ratios(log, policy)[step] * alive
    total, mass = np.zeros((2, *log.shape))
    np.add.at(total, cell, ratio * y)
    np.add.at(mass, cell, ratio)
    mean = total.sum() / mass.sum() if mass.any() else y[alive].mean()
    if by_observation:
        total[:], mass[:] = total.sum(1, keepdims=True), mass.sum(1, keepdims=True)
    left_out = (total[cell] + mean - ratio * y) / (mass[cell] + 1 - ratio)
    return SimpleNamespace(total=total, mass=mass, mean=mean, ratio=ratio, left_out=left_out)


def q_tables(log, policy, discount, by_observation=False):
    by_observation = by_observation or policy.table is None
    value, fitted = np.zeros(log.episodes), []
    for step in reversed(range(log.steps)):
        y = backed_up(log, step, value, discount)
        sums = cell_sums(log, policy, step, y, by_observation)
        of_observation = divide(sums.total.sum(1), sums.mass.sum(1), sums.mean)
        q = divide(sums.total, sums.mass, of_observation[:, None])
        v = of_observation if by_observation else (policy.at(step) * q).sum(1)
        value = v[log.observation[step]] * log.alive[step]
        # A row in a cell without weight has none itself, so its q never counts.
        residual = y - q[log.observation[step], log.action[step]]
        fitted.append(SimpleNamespace(**vars(sums), y=y, value=value, residual=residual))
    return fitted[::-1]


def _tabular_steps(log, policy, discount, by_observation):
    """Per step: its table, the target's visits to each observation, and the rows' weights."""
    carry = np.ones(log.episodes)
    for step, table in enumerate(q_tables(log, policy, discount, by_observation)):
        observation, action = log.observation[step], log.action[step]
        visits = np.bincount(observation, carry, log.shape[0])[:, None]
        if by_observation:
            per_cell = divide(visits, table.mass)
        else:
            wanted = visits * policy.at(step)
            stranded = (wanted * (table.mass == 0)).sum(1, keepdims=True)
            per_cell = divide(wanted, table.mass) + divide(stranded, table.mass.sum(1)[:, None])
        lost = visits[table.mass.sum(1) == 0].sum()
        weight = (per_cell[observation, action] + divide(lost, table.ratio.sum())) * table.ratio
        yield table, visits, weight
        stays, _, inflation = going_on(log, step)
        carry = discount * inflation * weight * stays


def tabular(log, policy, discount, by_observation):
    steps = list(_tabular_steps(log, policy, discount, by_observation or policy.table is None))
    first = steps[0][0].value
    corrections = sum(weight * (table.y - table.left_out) for table, _, weight in steps)
    return summary(first.mean(), first + corrections)


def unseen_decisions(log, policy):
    steps = enumerate(_tabular_steps(log, policy, 1.0, False))
    unseen = (visits * policy.at(step) * (table.mass == 0) for step, (table, visits, _) in steps)
    return sum(unseen).sum() / log.episodes


def trajectory_wise(log, policy, discount, normalised):
    weight = weights(log, policy)[-1]
    returns = discount ** np.arange(log.steps) @ log.reward
    if normalised:
        weight = divide(weight, weight.mean())
    value = (weight * returns).mean()
    return summary(value, weight * (returns - normalised * value))


def per_decision(log, policy, discount, normalised, robust):
    weight = weights(log, policy)
    start, terms, honest = np.zeros(log.episodes), log.reward, log.reward
    if robust:
        fitted = q_tables(log, policy, discount)
        start = fitted[0].value
        terms = np.array([table.residual for table in fitted]) * log.alive
        honest = np.array([table.y - table.left_out for table in fitted]) * log.alive
    if normalised:
        weight = divide(weight, weight.mean(1, keepdims=True))
    means, factors = (weight * terms).mean(1), discount ** np.arange(log.steps)
    influence = start + factors @ (weight * (honest - normalised * means[:, None]))
    return summary(start.mean() + factors @ means, influence)


BASELINES = {
    "is": lambda *case: trajectory_wise(*case, normalised=False),
    "wis": lambda *case: trajectory_wise(*case, normalised=True),
    "pdis": lambda *case: per_decision(*case, normalised=False, robust=False),
    "wpdis": lambda *case: per_decision(*case, normalised=True, robust=False),
    "dr": lambda *case: per_decision(*case, normalised=False, robust=True),
    "wdr": lambda *case: per_decision(*case, normalised=True, robust=True),
    "fqe": lambda *case: tabular(*case, by_observation=False),
    "mis": lambda *case: tabular(*case, by_observation=True),
}


def lag_features(log, step, history, future):
    """ψ and φ of every episode; both are zero for those that have ended."""
    (observations, actions), alive = log.shape, log.alive

    def hot(codes, size, t):
        return np.eye(size)[codes] * alive[t][:, None]

    def pair(t, action_step):
        codes = log.observation[t] * actions + log.action[action_step]
        return hot(codes, observations * actions, t)

    def paid(t):
        live = log.reward[t, alive[t]]
        standard = divide(log.reward[t] - live.mean(), live.std() * (live.std() > 1e-9))
        return hot(log.action[t], actions, t) * standard[:, None]

    past, ahead = range(max(step - history, 0), step), range(step, min(step + future, log.steps))
    psi = [pair(t, t) for t in past] + [paid(t) for t in past] or [np.ones((log.episodes, 1))]
    phi = [hot(log.observation[step], observations, step)]
    phi += [pair(t, t - 1) for t in ahead[1:]] + [paid(t) for t in ahead]
    return np.hstack(psi) * alive[step][:, None], np.hstack(phi)


def basis(features):
    left, singular, _ = np.linalg.svd(features, full_matrices=False)
    return left[:, singular > 1e-7 * singular[0]]


def identified(history, future, rows):
    """For two orthonormal bases: the canonical futures, and instruments for those that pass the
    noise edge."""
    left, sigma, right = np.linalg.svd(history.T @ future)
    index = np.arange(len(sigma))
    edge = 1.5 * (np.sqrt(len(left) - index) + np.sqrt(len(right) - index)) ** 2 / rows
    rank = int(np.cumprod(sigma**2 > edge).sum())
    kappa = max(len(left) - rank - 1, 0) / rows
    canonical, sigma = future @ right.T, sigma[:rank]
    instruments = sigma * (history @ left[:, :rank]) - kappa * canonical[:, :rank]
    return canonical, instruments / (sigma**2 - kappa)


def smoothers(log, features):
    """Per step, factors (left, right) of the matrix that turns responses into fitted values.
    `features(step)` gives ψ and φ."""
    factors = []
    for step, alive in enumerate(log.alive):
        canonical, strong = identified(*map(basis, features(step)), alive.sum())
        factors.append((canonical, np.hstack([strong, canonical[:, strong.shape[1] :]])))
    return factors


def _fdvf_steps(log, policy, discount, smoothers):
    """The first values; and per step the weights, the residuals and what passes a weight on."""
    value, steps = np.zeros(log.episodes), []
    for step in reversed(range(log.steps)):
        alive, cell = log.alive[step], (log.observation[step], log.action[step])
        y = backed_up(log, step, value, discount)
        sums = cell_sums(log, policy, step, y, policy.table is None)
        expected = sums.left_out
        if policy.table is not None:
            q = ((sums.total + sums.mean) / (sums.mass + 1))[cell[0]]
            q[np.arange(log.episodes), cell[1]] = sums.left_out
            expected = (policy.at(step)[cell[0]] * q).sum(1)
        stays, _, inflation = going_on(log, step)
        response = (sums.ratio * (y - sums.left_out) + expected) * alive
        canonical, instruments = smoothers[step]
        value = canonical @ (instruments.T @ response)
        steps.append((response - value, discount * inflation * sums.ratio * stays))
    carry, weighted = np.ones(log.episodes), []
    for (canonical, instruments), (residual, onward) in zip(smoothers, steps[::-1], strict=True):
        weight = instruments @ (canonical.T @ carry)
        weighted.append((weight, residual, onward))
        carry = weight * onward
    return value, weighted


def fdvf(log, policy, discount, smoothers):
    value, steps = _fdvf_steps(log, policy, discount, smoothers)
    return summary(value.mean(), value + sum(weight * residual for weight, residual, _ in steps))


def residual_test(log, policy, discount, smoothers):
    """The normal score of how far weights that remember earlier actions move the estimate."""
    _, steps = _fdvf_steps(log, policy, discount, smoothers)
    memory = min(0.5, 0.8 / max(np.mean(ratios(log, policy)[log.alive] ** 2), 1) ** 0.5)
    carry, gap = np.ones(log.episodes), 0
    for weight, residual, onward in steps:
        remembering = (1 - memory) * weight + memory * carry
        gap += (remembering - weight) * residual
        carry = remembering * onward
    lean = memory * abs(sum(weight * residual for weight, residual, _ in steps).mean())
    mean, stderr = summary(gap.mean(), gap)
    tail = stats.t.sf(max(abs(mean) - lean, 0) / stderr, log.episodes - 1)
    return np.copysign(stats.norm.isf(tail), mean)
