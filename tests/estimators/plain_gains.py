"""The direct estimate of the gain in plain NumPy: a sum for each episode, with no recursion."""

import numpy as np
from plain_estimators import going_on, ratios

PRIOR_STEPS = 4


def traces(log, seen, centre, scale, decays):
    """[step, episode, 24], from three numbers for each row's observation."""
    signals = np.dstack([seen, (log.reward - centre[:, None]) / scale])
    step = np.arange(log.steps)
    ago = step[:, None] - step - 1
    weights = [(1 - decay) * decay ** np.maximum(ago, 0) for decay in decays]
    weights.append(1 / (step[:, None] + PRIOR_STEPS))
    means = [np.tensordot(own * (ago >= 0), signals, 1) for own in weights]
    head = np.zeros_like(signals)
    head[..., 0], head[..., 1] = 1, (step[:, None] + 1 < log.length) | log.censored
    return np.dstack([head, signals, *means]) * log.alive[..., None]


def worths(log, discount):
    """What a reward at each step is worth at the first, given that some episodes are cut off."""
    return np.cumprod([1, *(discount * going_on(log, step)[2] for step in range(log.steps - 1))])


def advantages(log, traces, discount, maps, smoother, decays, windows):
    """[step, episode, 4]."""
    parts = np.einsum("hei,hio->heo", traces, maps)
    surprises, own, value, known = parts[..., :4], *np.moveaxis(parts[..., 4:7], 2, 0)
    worth, found = worths(log, discount), np.zeros((log.steps, log.episodes, 4))

    def smoothed(step):
        lags = np.arange(log.steps - step)[:, None]
        weights = np.array(decays) ** lags @ smoother[step]
        return known[step] + np.einsum("lk,lek->e", weights, surprises[step:])

    for step in range(log.steps):
        later = worth[step:] / worth[step]
        found[step, :, 0] = own[step] + (later[1] * smoothed(step + 1) if len(later) > 1 else 0)
        for column, (length, rate) in enumerate(windows, 1):
            # The share of each later step that is still counted, and that which gives way there.
            counted = rate ** np.maximum(np.arange(len(later)) - length + 1, 0)
            leaving = -np.diff(counted, prepend=1)
            found[step, :, column] = later * counted @ own[step:] + later * leaving @ value[step:]
        found[step, :, 3] = later @ own[step:]
    return (found - parts[..., 8:12]) * log.alive[..., None]


def terms(log, policy, advantages, worth, fading):
    """[7, episode]: four of the first order, two of the second, and Σ|μ − 1|."""
    tilt, step = ratios(log, policy) - 1, np.arange(log.steps)
    first = np.einsum("h,he,hek->khe", worth, tilt, advantages)
    ago = step[:, None] - step - 1
    near, whole = ((ago >= 0) * rate ** np.maximum(ago, 0) @ tilt for rate in (fading, 1.0))
    return np.array([*first, near * first[1], whole * first[3], np.abs(tilt)]).sum(1)
