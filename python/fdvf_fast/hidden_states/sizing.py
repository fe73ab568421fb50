"""How many states the model behind beliefs gets: more only while estimates show a bias.

Likelihood alone would go on to describe details, such as the next observation, that no value
depends on. The estimates are those of stand-in policies, so that one model serves every target.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import ratio_or, sums_by
from fdvf_fast.engine import tally
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.covariance import joint_covariance
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.steps import lanes_of, solve_steps
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, run
from fdvf_fast.hidden_states.filtering import Filter
from fdvf_fast.hidden_states.search import AMPLE_ROWS, FRESH_SIZES, Search, adequate
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.store.shard import Shard

RANDOM_STAND_INS = 4
LEAN = 1.5
"""A stand-in favours an action by these log-odds."""
TRIAL_ROWS = 750_000
CHANCE_SQUARE = 2.3
"""By chance alone, the mean z² of the stand-ins' tests seldom passes this."""
MOST_TRIAL_CELLS = 1024


@dataclass(frozen=True)
class Sized:
    filter: Filter
    states: int
    outgrown: bool
    """Whether a bias still showed with the most states that the sample allows."""
    trial: Sequence[Shard]
    """Bias was looked for in these episodes, which are two halves for two threads."""


def sized_model(study: Study) -> Task[Sized]:
    """Fits a model once for all segments and, on a log that can test it, for all metrics."""
    return study.whole.shared(Sized, lambda: _borrowed_or_fitted(study.whole))


def _borrowed_or_fitted(study: Study) -> Task[Sized]:
    root = study.root
    if root.scope.metric != study.scope.metric and AMPLE_ROWS <= study.rows == root.rows:
        first = yield from sized_model(root)
        features = replace(first.filter, metric=root.scope.metric)
        if not _shows_bias(study, first.trial, features):
            return replace(first, filter=features, outgrown=False)
    search = (yield from Search.of(study)).with_or_without_rewards()
    sample = search.sample
    stride = 2 * -(-sample.rows // TRIAL_ROWS)
    firsts = range(min(2, sample.episodes))
    trial = [sample.shard.take(np.arange(first, sample.episodes, stride)) for first in firsts]
    # Spare states do features little harm, so the largest that is not clearly beaten is kept.
    chosen = adequate(search.candidates())[-1]
    while True:
        model = chosen.model
        features = Filter(model.tokenizer, model.chain).narrowed(sample)
        if model.states < max(FRESH_SIZES) or not _shows_bias(study, trial, features):
            return Sized(features, model.states, False, trial)
        larger = search.grown(chosen)
        if larger is None or not larger.beats(chosen):
            return Sized(features, model.states, larger is None, trial)
        chosen = larger


def _stand_ins(sample: Sample, alphabet: Alphabet) -> list[Target]:
    """Each leans from the logging policy: toward the actions that paid, or toward random ones."""
    seen = sample.vocabulary.cell_observation
    symbols, random = alphabet.table[0], np.random.default_rng(sample.seed)
    logged = symbols.astype(np.intp).take(sample.cell)
    rows = np.bincount(logged, minlength=alphabet.size)
    returns = run(Returns.of(sample)).of_sample(sample)
    scores = [np.bincount(logged, returns[:, k], alphabet.size) / (rows + 1) for k in (0, 2, 3)]
    scores += [random.normal(size=alphabet.size) for _ in range(RANDOM_STAND_INS // 2)]
    by_action = random.normal(size=(RANDOM_STAND_INS // 2, alphabet.actions))
    scores += list(by_action[:, alphabet.action])
    counts, targets = run(tally.counts(sample)).sum(0), []
    for score in scores:
        best = np.full(alphabet.observations, -np.inf)
        np.maximum.at(best, alphabet.observation, score)
        table = counts * np.exp(LEAN * (score == best[alphabet.observation]))[symbols]
        table = ratio_or(table, sums_by(seen, table)[seen], 0.0)
        targets.append(Target("stand-in", table[None]))
    return targets


def _shows_bias(study: Study, trial: Sequence[Shard], features: Filter) -> bool:
    """Whether earlier actions predict the residuals of the stand-ins' value functions."""
    stand_ins = _stand_ins(Sample(study, trial[0]), features.tokenizer.alphabet)
    sample = Sample(study, *trial)
    design, targets = features.design(sample), [*stand_ins, LOGGING_POLICY]
    design = design if design.cells <= MOST_TRIAL_CELLS else replace(design, cells=1)
    solution = run(solve_steps(run(moments(sample, design, targets, roughly=True))))
    lanes = lanes_of(sample, [solution], logger=True)[0][:-1]
    joint = run(joint_covariance(sample, [lanes[0].influence]))
    tests = np.array([[lane.remembered(joint), lane.probe(joint)] for lane in lanes])
    squares = ratio_or(tests[..., 0], tests[..., 1], 0.0) ** 2
    return bool(squares.mean(0).max() > CHANCE_SQUARE)
