"""The second explanation of a log without propensities: its policy acted on a hidden state.

Adjusting for the past does not remove such a state. So a model of it is fitted with and without an
effect on the action. If the log is clear that it has one, states are drawn from their posterior,
and a sequential regression on them gives a second gain (Robins 1994; Rubin 1987). That rests on a
model, so it does not replace the first: the interval holds both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Singles, left_over
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.inferred import history_of
from fdvf_fast.confounding.channels import SILENT, Channels, action_classes
from fdvf_fast.confounding.model import Likelihood
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.findings import Kind
from fdvf_fast.methods.fit import Fit

SAMPLE_ROWS, LEVELS = 100_000, (3, 4, 5)
CLEAR, NEEDED = 15.0, 30.0
"""An effect on the action must add the first to the evidence, and a further level the second."""
MODEL_ERROR = 0.25
"""Coarse classes and states can leave this share of the gap between the two answers."""
MEMORY = 0.5
"""This share of each residual is passed back, in case the states and the scores miss something."""
FEWEST_EPISODES = 100


@dataclass(frozen=True)
class Explanation:
    rows: SampleRows
    history: History
    found: Described
    states: Sequence[Singles]
    """The last two models have a draw each, beside the logging policy's other reasons."""
    error: tuple[float, float]
    """As shares of the gap between the answers, these are the model's noise and its bias."""

    def gains(self, study: Study, states: Singles, members: Flags) -> Floats:
        """Gives the gains and their standard errors, as [2, targets]."""
        sample, found, scores = self.rows.sample, self.found, self.history.scores(self.found)
        shard, forced = sample.shard, sample.vocabulary.forced_cells[sample.cell, None]
        ratios = np.array([engine.rows(sample.view, t.on(shard))[1] for t in study.targets])
        changes = []
        for target, ratio in zip(study.targets, ratios, strict=True):
            action = self.history.actions.under(target, shard)
            action = ratio[:, None] * found.action if action is None else action[: sample.rows]
            changes.append((action - found.action) * ~forced)
        change, known = np.array(changes), np.hstack([states, scores]).astype(float)
        weight = members * shard.weights / (members @ shard.weights)
        onward, errors = np.zeros((2, shard.episodes, len(change)))
        gains, width = np.zeros(len(change)), states.shape[1] + 2
        for step in reversed(range(sample.steps)):
            at, alive = shard.rows(step), shard.alive(step)
            mass, moderators = weight[:alive].copy(), known[at, :width]
            if shard.censored is not None and step + 1 < sample.steps:
                mass[shard.alive(step + 1) :] *= ~shard.censored[shard.alive(step + 1) : alive]
            products = found.action[at, :, None] * moderators[:, None]
            inputs = np.hstack([known[at], products.reshape(alive, -1)])
            outcome = found.reward[at, None] + sample.discount * onward[:alive]
            ridge = np.diag(np.where(np.arange(inputs.shape[1]), 1, 1e-6)) * (weight @ weight)
            slopes = np.linalg.solve((inputs.T * mass) @ inputs + ridge, inputs.T * mass @ outcome)
            effects = slopes[known.shape[1] :].reshape(-1, width, len(change))
            lift = np.einsum("tra,art->rt", change[:, at], moderators @ effects)
            residual = (outcome - inputs @ slopes) * (mass > 0)[:, None]
            onward[:alive] = inputs @ slopes + lift + MEMORY * residual
            factor = sample.discount**step * sample.inflation[:step].prod() * weight[:alive, None]
            gains += (factor * lift).sum(0)
            errors[:alive] += factor * (ratios[:, at].T - 1) * residual
        return np.array([gains, np.linalg.norm(errors, axis=0)])


@dataclass(frozen=True)
class SecondGains:
    """What the hidden state makes of one study's gains. Without `gains`, too few were sampled."""

    gains: Floats | None
    """This is [models, value and standard error, targets]."""
    error: tuple[float, float]
    reward: str
    share: float
    """The gains come from this share of the study's episodes."""

    def held(self, first: Fit, joint: JointCovariance, lane: int) -> Fit:
        """Moves a gain halfway to the second one, and stretches its interval over both."""
        if self.gains is None:
            return replace(first, findings=[*first.findings, Kind.HIDDEN_STATE_UNSIZED()])
        answers, errors = self.gains[:, :, lane].T
        second, gap = float(answers[-1]), abs(answers[-1] - first.value)
        # Its own error takes the model as known, so it is held to the first's on as few episodes.
        error = max(errors[-1], first.noise(joint) / np.sqrt(self.share))
        error, noise = np.hypot(error, self.error[0] * gap), first.stderr(joint)
        reach = 2 * error + self.error[1] * gap + abs(second - answers[0])
        lower, upper = first.leeway.widened((first.value - 2 * noise, first.value + 2 * noise))
        value = (first.value + second) / 2
        ends = value - min(lower, second - reach), max(upper, second + reach) - value
        below, above = (max(end - 2 * noise, gap / 2) for end in ends)
        found = Kind.HIDDEN_STATE_SEEN(name=self.reward, first=first.value, second=second)
        details = {**first.details, "adjusted_gain": first.value, "hidden_state_gain": second}
        fit = replace(first, value=value, ratio=1.0, slack=(below, above))
        return replace(fit, findings=[*first.findings, found], details=details)


def second_gains(study: Study) -> Task[SecondGains | None]:
    """Gives None unless the log supports the explanation."""
    if study.steps == 1 or not study.dataset.has_estimated_ratios:
        return None
    explanation = yield from study.whole.shared(Explanation, lambda: _explained(study.whole))
    if explanation is None:
        return None
    sample, here = explanation.rows.sample, (yield from study.sample(SAMPLE_ROWS))
    members = np.isin(sample.shard.episode_hash, here.shard.episode_hash)
    gains = None
    if members.sum() >= FEWEST_EPISODES:
        gains = np.array([explanation.gains(study, draw, members) for draw in explanation.states])
    reward = study.dataset.reward_names[study.scope.metric]
    return SecondGains(gains, explanation.error, reward, members.sum() / study.episodes)


def _explained(study: Study) -> Task[Explanation | None]:
    (history, _), sample = yield from both(history_of(study), study.sample(SAMPLE_ROWS))
    rows, found = SampleRows(sample), history.describe(sample.view)
    if not _past_predicts_action(rows, found):
        return None
    channels, states, best, evidence = Channels.of(rows, history, found), [], -np.inf, 0.0
    for levels in LEVELS:
        seen = Likelihood(channels, levels, is_seen=True)
        parameters, fitted = seen.fit(seen.start(), best + NEEDED)
        if fitted < best + NEEDED:
            break
        # Too few levels can pass for a state that was seen, so each size is tested afresh.
        unseen = Likelihood(channels, levels, is_seen=False)
        clear = CLEAR * np.sqrt(channels.acting[1] - channels.acting[0])
        simpler, rival = unseen.fit(parameters, fitted - clear)
        if rival > fitted + 1:
            # A special case can fit better only if the first climb was stuck.
            parameters, fitted = seen.fit(simpler)
            rival = unseen.fit(parameters, fitted - clear)[1]
        best, evidence = fitted, fitted - rival
        if evidence < clear:
            return None
        states.append(seen.drawn(parameters, study.seed))
    # An outcome at the end may answer to earlier states, which the model cannot tell it.
    bias = MODEL_ERROR + np.mean(channels.classes[:, channels.acting[1]] == SILENT)
    return Explanation(rows, history, found, states[-2:], ((2 * evidence) ** -0.5, bias))


def _past_predicts_action(rows: SampleRows, found: Described) -> bool:
    """A policy that saw a state which the past shows must seem to have read the past."""
    classes = action_classes(rows)[1]
    acts = rows.centred(np.where(classes == SILENT, 0, classes))
    plain, left = (left_over(acts, rows.centred(x)).var(0) for x in (found.seen, found.features))
    effective = rows.sample.step_counts.effective.sum()
    return bool(np.any(effective * (plain - left) > chdtri(found.past.shape[1], 1e-3) * left))
