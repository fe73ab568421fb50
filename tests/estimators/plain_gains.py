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
    means = [np.tensordot(weight * (ago >= 0), signals, 1) for weight in weights]
    head = np.zeros_like(signals)
    head[..., 0], head[..., 1] = 1, (step[:, None] + 1 < log.length) | log.censored
    return np.dstack([head, signals, *means]) * log.alive[..., None]


def worths(log, discount):
    """What a reward at each step is worth at the first, given that some episodes are cut off."""
    return np.cumprod([1, *(discount * going_on(log, step)[2] for step in range(log.steps - 1))])


def advantages(log, traces, discount, maps, smoother, decays, windows):
    """[step, episode, 4]."""
    parts = np.einsum("hei,hio->heo", traces, maps)
    surprises, surprise, value, known = parts[..., :4], *np.moveaxis(parts[..., 4:7], 2, 0)
    worth, found = worths(log, discount), np.zeros((log.steps, log.episodes, 4))

    def smoothed(step):
        lags = np.arange(log.steps - step)[:, None]
        weights = np.array(decays) ** lags @ smoother[step]
        return known[step] + np.einsum("lk,lek->e", weights, surprises[step:])

    for step in range(log.steps):
        later = worth[step:] / worth[step]
        found[step, :, 0] = surprise[step] + (
            later[1] * smoothed(step + 1) if len(later) > 1 else 0
        )
        for column, (length, rate) in enumerate(windows, 1):
            # The share of each later step that is still counted, and that which gives way there.
            counted = rate ** np.maximum(np.arange(len(later)) - length + 1, 0)
            leaving = -np.diff(counted, prepend=1)
            found[step, :, column] = (
                later * counted @ surprise[step:] + later * leaving @ value[step:]
            )
        found[step, :, 3] = later @ surprise[step:]
    return (found - parts[..., 8:12]) * log.alive[..., None]


def terms(log, policy, advantages, worth):
    """[9, episode]: four of the first order, three of runs, one of the second, and Σ|μ − 1|."""
    ratio = ratios(log, policy)
    first = np.einsum("h,he,hek->khe", worth, ratio - 1, advantages)
    runs = [
        np.array([ratio[max(step - length, 0) : step].prod(0) - 1 for step in range(log.steps)])
        for length in (2, 4, 8)
    ]
    earlier = np.cumsum(ratio - 1, axis=0) - (ratio - 1)
    return np.array([*first, *(runs * first[2]), earlier * first[3], np.abs(ratio - 1)]).sum(1)
