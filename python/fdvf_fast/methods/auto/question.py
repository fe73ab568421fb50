"""What the question itself settles: the bounds of a value, and the lengths of a trial."""

from dataclasses import replace
from functools import cache

import numpy as np

from fdvf_fast.arrays import Flags
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.methods.auto.fitting import SAMPLE_ROWS, is_small_and_long
from fdvf_fast.methods.fit import Fit, PendingFit

STAYING_SHARE = 0.9
"""A log is a trial if this share of its episodes last over half as long as the median one."""


def even_trial(study: Study) -> Task[tuple[Study, float] | None]:
    """Gives a trial of uneven lengths as one of its median length, and its gains' factor.

    A few endings cannot show how actions change an episode's length, and allowing for that would
    swamp the gain. So shorter episodes count as cut off, unless their length or end is the reward.
    """
    alive, dataset = study.step_counts.alive, study.dataset
    median = int(np.count_nonzero(2 * alive >= study.episodes))
    uneven = alive[-1] < study.episodes and alive[median // 2] >= STAYING_SHARE * study.episodes
    if not (uneven and is_small_and_long(study)) or study.step_counts.censored.any():
        return None
    sample = yield from study.sample(SAMPLE_ROWS)
    last = _last_rows(sample)
    squares = (sample.reward - np.median(sample.reward)) ** 2
    is_denominator = dataset.reward_names[study.scope.metric] not in dataset.metrics
    if not (is_denominator or squares[last].sum() < squares.sum() / 4):
        return None
    worth = study.discount ** np.arange(study.longest)
    mass = study.step_counts.mass
    return study.cut_off_before(median), float(worth @ mass / mass[0] / worth[:median].sum())


def bounded(study: Study, pending: PendingFit) -> Task[PendingFit]:
    """Keeps each value within what the logged rewards can add up to, as a risk within 0 and 1."""
    rewards, sample = yield from both(tally.rewards(study), study.sample(SAMPLE_ROWS))
    last, cut = _last_rows(sample), sample.shard.censored
    ends = last if cut is None else last & ~cut[sample.places()[1]]
    steps = np.inf if sample.reward[~ends].any() else 1.0
    least, most = min(rewards.least.min(), 0), max(rewards.most.max(), 0)
    # Where no reward was ever logged, its size is not known.
    bounds = (least and least * steps, most and most * steps) if least < most else (-np.inf, np.inf)

    values = cache(pending.finish)

    def within(fit: Fit) -> Fit:
        return replace(fit, value=float(np.clip(fit.value, *bounds)), bounds=bounds)

    def finish(joint: JointCovariance) -> list[Fit]:
        return [within(fit) for fit in values(joint)]

    def gain(joint: JointCovariance, lane: int) -> Fit:
        assert pending.gain is not None
        fit, value = pending.gain(joint, lane), values(joint)[lane]
        return replace(fit, value=fit.value + within(value).value - value.value)

    return replace(pending, finish=finish, gain=gain)


def _last_rows(sample: Sample) -> Flags:
    step, episode = sample.places()
    return episode >= np.append(sample.alive, 0)[step + 1]
