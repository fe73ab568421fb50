"""How many states the model behind beliefs gets: more only while estimates show a bias.

Likelihood alone would go on to describe details, such as the next observation, that no value
depends on. The estimates are those of stand-in policies, so that one model serves every target.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import ratio_or
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import joint_covariance
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.steps import lanes_of, solve_steps
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, run
from fdvf_fast.hidden_states.filtering import Filter
from fdvf_fast.hidden_states.search import FRESH_SIZES, Search
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target

RANDOM_STAND_INS = 4
LEAN = 1.5
"""The log-odds by which a stand-in favours an action."""
TRIAL_ROWS = 750_000
LEAST_SPLIT_ROWS = 100_000
"""A larger trial is worth two threads."""
CHANCE_SQUARE = 2.3
"""The mean z² of the stand-ins' tests that chance alone seldom passes."""
MOST_TRIAL_CELLS = 1024


@dataclass(frozen=True)
class Sized:
    filter: Filter
    states: int
    outgrown: bool
    """Whether a bias still showed with the most states that the sample allows."""


def sized_model(study: Study) -> Task[Sized]:
    return study.whole.shared("sized model", lambda: _sized(study.whole))


def _sized(study: Study) -> Task[Sized]:
    search = yield from Search.of(study)
    sample = search.sample.part(TRIAL_ROWS)
    if sample.rows > LEAST_SPLIT_ROWS:
        halves = (np.arange(first, sample.episodes, 2) for first in range(2))
        sample = Sample(sample, *map(sample.shard.take, halves))
    targets = [*_stand_ins(sample, search), LOGGING_POLICY]
    # Spare states do features little harm, so the largest that is not clearly beaten is kept.
    chosen = search.adequate(search.candidates())[-1]
    while True:
        model = chosen.model
        features = Filter(model.tokenizer, model.chain).narrowed(sample)
        if model.states < max(FRESH_SIZES) or not _shows_bias(sample, features, targets):
            return Sized(features, model.states, False)
        larger = search.grown(chosen)
        if larger is None or not larger.beats(chosen):
            return Sized(features, model.states, larger is None)
        chosen = larger


def _stand_ins(sample: Sample, search: Search) -> list[Target]:
    """Each leans from the logging policy: toward the actions that paid, or toward random ones."""
    alphabet, seen = search.tokenizer.alphabet, sample.vocabulary.cell_observation
    symbols, random = alphabet.table[0], np.random.default_rng(sample.seed)
    logged = symbols.astype(np.intp).take(sample.cell)
    rows = np.bincount(logged, minlength=alphabet.size)
    returns = run(Returns.of(sample)).of_sample(sample)
    scores = [np.bincount(logged, returns[:, own], alphabet.size) / (rows + 1) for own in (0, 2, 3)]
    scores += [random.normal(size=alphabet.size) for _ in range(RANDOM_STAND_INS // 2)]
    scores += [
        random.normal(size=alphabet.actions)[alphabet.action] for _ in range(RANDOM_STAND_INS // 2)
    ]
    counts, targets = run(tally.counts(sample)).sum(0), []
    for score in scores:
        best = np.full(alphabet.observations, -np.inf)
        np.maximum.at(best, alphabet.observation, score)
        table = counts * np.exp(LEAN * (score == best[alphabet.observation]))[symbols]
        targets.append(
            Target(
                "stand-in", ratio_or(table, np.bincount(seen, table).astype(float)[seen], 0.0)[None]
            )
        )
    return targets


def _shows_bias(sample: Sample, features: Filter, targets: Sequence[Target]) -> bool:
    """Whether earlier actions predict the residuals of the stand-ins' value functions."""
    design = features.design(sample)
    design = design if design.cells <= MOST_TRIAL_CELLS else replace(design, cells=1)
    solution = run(solve_steps(run(moments(sample, design, targets, roughly=True))))
    lanes = lanes_of(sample, [solution], logger=True)[0][:-1]
    spread = run(joint_covariance(sample, [lanes[0].influence]))
    tests = np.array([[lane.remembered(spread), lane.probe(spread)] for lane in lanes])
    squares = ratio_or(tests[..., 0], tests[..., 1], 0.0) ** 2
    return bool(squares.mean(0).max() > CHANCE_SQUARE)
