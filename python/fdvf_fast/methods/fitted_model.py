"""The method `model` gives the value of the target in a model that is fitted to the log."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats, ratio_or
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.hidden_states.grouping import MOST_OBSERVATIONS
from fdvf_fast.hidden_states.model import LearnedModel
from fdvf_fast.hidden_states.search import Search, adequate
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, Method, PendingFit

# The work allowed for convergence, in rows × states², and the cycles that it may buy.
WORK = 4e9
CYCLES = (3, 200)


@dataclass(frozen=True)
class FittedModel(Method):
    """The Baum–Welch algorithm fits hidden states, and the estimate is Σₛ P(s₁ = s)·V₁(s).

    There Vₕ(s) = Σ P(o | s)·π(a | o)·E[r + γVₕ₊₁(s′) | s, o, a], over observations and actions.
    """

    label = "model"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        study.require_labels('method="model"')
        if study.vocabulary.n_observations > MOST_OBSERVATIONS:
            raise InputError(
                f'method="model" takes up to {MOST_OBSERVATIONS} distinct observations. Merge '
                'them, or use FDVF(Beliefs()) or method="auto".'
            )
        search = yield from Search.of(study)
        tried = search.candidates(every_size=True)
        while (larger := search.grown(tried[-1])) is not None:
            tried.append(larger)
            if not larger.beats(tried[-2]):
                break
        sample, model = search.sample, adequate(tried)[0].model
        rows = search.training._replace(episodes=np.arange(sample.episodes, dtype=np.uint32))
        cycles = int(np.clip(WORK / (sample.rows * model.chain.width**2), *CYCLES))
        model, converged = model.converged(rows, cycles)
        visits, paid = model.chain.visits(*rows, sample.reward)
        overall = ratio_or(paid.sum(1), visits.sum(1), float(sample.reward.mean()))
        reward = ratio_or(paid, visits, overall[:, None]).reshape(model.outcome.shape)
        held_out = {part.model.states: float(part.held_out.mean()) for part in tried}
        details: dict[str, object] = {"states": model.states, "converged": converged}
        details["held_out_log_likelihood"] = held_out
        findings = [Kind.NO_STANDARD_ERROR(), *[Kind.EM_STOPPED(cycles=cycles)] * (not converged)]
        values = [_value(study, model, reward, target) for target in study.targets]
        return PendingFit(
            [], lambda joint: [Fit(value, None, findings, details=details) for value in values]
        )


def _value(study: Study, model: LearnedModel, reward: Floats, target: Target) -> float:
    if target.table is None:
        raise InputError(
            f'method="model" needs the probabilities of {target.name!r} as a table of the '
            "observation, since the model has no other columns."
        )
    # The model's episodes go on past the log's cut-off.
    steps = study.dataset.horizon if study.step_counts.censored[-1] else study.steps
    if steps is None or 1 < len(target.table) < steps:
        raise InputError(f"The longest episodes were cut off: pass horizon={study.steps} or less.")
    alphabet, bins = model.tokenizer.alphabet, model.tokenizer.bins
    paid, value = (model.outcome * reward).sum(1), np.zeros(model.states)
    for step in reversed(range(steps)):
        chosen = target.table[step if len(target.table) > 1 else 0]
        seen = np.bincount(alphabet.observation, chosen).astype(float)[alphabet.observation]
        chance: Floats = model.emission[alphabet.observation] * ratio_or(chosen, seen, 0.0)[:, None]
        later = (model.outcome[:, :bins] * (model.transition @ value)[alphabet.action]).sum(1)
        value = (chance * (paid + study.discount * later)).sum(0)
    return float(model.initial @ value)
