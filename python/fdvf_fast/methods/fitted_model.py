"""`model`: the value of the target in a model fitted to the log."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError, Notice
from fdvf_fast.features.design import CELL
from fdvf_fast.features.grouping import MOST_OBSERVATIONS
from fdvf_fast.hidden_states.model import LearnedModel
from fdvf_fast.hidden_states.search import Search
from fdvf_fast.hidden_states.training import Trainer
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.cells import ratio_or
from fdvf_fast.methods.fit import Fit, Method
from fdvf_fast.study import Study

# The work allowed for convergence, in rows × states², and the cycles that it may buy.
WORK = 4e9
CYCLES = (3, 200)


@dataclass(frozen=True)
class FittedModel(Method):
    @property
    def label(self) -> str:
        return "model"

    def fit(self, study: Study) -> list[Fit]:
        search = Search.of(study, every_size=True)
        pilot, model = search.pilot, search.smallest
        if model.tokenizer.alphabet.source != CELL:
            raise InputError(
                f'method="model" takes up to {MOST_OBSERVATIONS} distinct observations. Merge '
                'them, or use FDVF(Beliefs()) or method="auto".'
            )
        episodes, rows = np.arange(pilot.episodes, dtype=np.uint32), len(pilot.reward)
        trainer = Trainer(search.starts, search.tokens, episodes, rows, np.random.default_rng(0))
        cycles = int(np.clip(WORK / (rows * model.chain.width**2), *CYCLES))
        model, converged = trainer.converge(model, cycles)
        sums = np.zeros(model.chain.evidence.shape)
        counts, _ = model.chain.expect(search.starts, search.tokens, episodes, (pilot.reward, sums))
        sums = sums[:, : model.states]
        overall = ratio_or(sums.sum(1), counts.tokens.sum(1), float(pilot.reward.mean()))
        reward = ratio_or(sums, counts.tokens, overall[:, None]).reshape(model.outcome.shape)
        details = {
            "states": model.states,
            "converged": converged,
            "held_out_log_likelihood": search.held_out_likelihoods(),
        }
        notices = _notices(converged, cycles)
        return [
            Fit(self.label, _value(study, model, reward, target), None, notices, details=details)
            for target in study.targets
        ]


def _value(study: Study, model: LearnedModel, reward: Floats, target: Target) -> float:
    if target.table is None:
        raise InputError(
            f'method="model" needs the probabilities of {target.name!r} as a table of the '
            "observation, since the model has no other columns."
        )
    # The model's episodes go on past the log's cut-off.
    steps = study.dataset.horizon if study.dataset.censored[-1] else study.steps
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


def _notices(converged: bool, cycles: int) -> tuple[Notice, ...]:
    unchecked = Notice(
        "no_standard_error",
        "A fitted model's own value has no standard error: most of its error comes from the model "
        "being wrong, which its own noise does not show.",
        "For an interval, use FDVF(Beliefs()), which needs only the model's features to be good.",
        unreliable=True,
    )
    unfinished = Notice(
        "not_converged",
        f"EM was still improving after {cycles} accelerated cycles.",
        "Try another seed, and compare the values.",
        unreliable=True,
    )
    return (unchecked,) if converged else (unchecked, unfinished)
