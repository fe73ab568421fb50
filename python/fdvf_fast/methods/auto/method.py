"""`auto`: which rungs to fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from fdvf_fast.diagnostics import endings
from fdvf_fast.diagnostics.history import history_test
from fdvf_fast.diagnostics.stability import many_steps
from fdvf_fast.engine import tally
from fdvf_fast.engine.spread import Spread, spread_of
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, early, run, together, unless_refused
from fdvf_fast.hidden_states.grouping import SAMPLE_ROWS
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.auto import rules, rungs
from fdvf_fast.methods.auto.conclusion import conclude, settled
from fdvf_fast.methods.auto.rung import Rung
from fdvf_fast.methods.fit import Draft, Fit, Method


@dataclass(frozen=True)
class Auto(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[Draft]:
        samples = [study.sample(rules.SETTLING_ROWS), study.whole.sample(SAMPLE_ROWS)] * (
            study.steps > 1
        )
        yield from early(
            tally.rewards(study),
            tally.aims(study, study.targets),
            tally.logging_table(study),
            history_test(study),
            *samples,
        )
        table = yield from tally.logging_table(study)
        targets = [
            *study.targets,
            LOGGING_POLICY if table is None else Target(LOGGING_POLICY.name, table),
        ]
        if study.census.censored[-1] and study.steps == study.longest:
            # Only pooling can see past the log's last step, and nothing can probe it there.
            pooled = yield from rungs.pooled(study, targets, endings.pooled_horizon(study))

            def beyond(spread: Spread) -> list[Fit]:
                lanes = list(zip(*pooled.finish(spread), strict=True))
                return [
                    conclude(spread, own, probing=False)
                    for own in lanes[: len(study.targets) + compared]
                ]

            return Draft(pooled.influences, beyond, has_logging=compared)
        ends, middles = yield from both(rungs.ends(study, targets), _middle(study, targets))

        def finish(spread: Spread) -> list[Fit]:
            feet, tops = ends.finish(spread)
            between = [
                ([rung[lane] for rung in found], is_pooled)
                for middle, count, is_pooled in middles
                for found in [middle.finish(spread)]
                for lane in range(count)
            ]
            fits = []
            for lane, target in enumerate(study.targets):
                own, is_pooled = between[lane]
                ladder = _settled(study, target, spread, feet[lane], tops[lane]) or (
                    own if is_pooled else [feet[lane], *own, tops[lane]]
                )
                fits.append(conclude(spread, ladder, probing=True))
            return fits

        influences = [part for middle, _, _ in middles for part in middle.influences]
        return Draft([*ends.influences, *influences], finish)


def _settled(
    study: Study, target: Target, spread: Spread, foot: Rung, top: Rung
) -> list[Rung] | None:
    return settled(spread, foot, top, one_step=study.steps == 1, sees_more=target.sees_more)


def _middle(study: Study, targets: Sequence[Target]) -> Task[list[tuple[rungs.Rungs, int, bool]]]:
    """For runs of targets: the rungs between the ends, or the pooled ones that take the place of
    all; how many targets they serve; and which they are."""
    count = len(targets) - 1
    if study.steps == 1 or (yield from _ends_suffice(study, targets)):
        return [(rungs.NONE, count, False)]
    if (yield from _should_pool(study)):
        # Pooling by choice must not change the question, so it stops where the episodes must end.
        steps = study.longest if endings.has_fixed_end(study) else study.dataset.horizon
        horizon = None if steps is None else endings.unless_endless(int(steps), study.discount)
        if pooled := (yield from unless_refused(rungs.pooled(study, targets, horizon))):
            return [(pooled, count, True)]
        if count > 1:
            # A target that cannot be pooled must not change the answers for the others.
            alone = yield from together(_middle(study, [own, targets[-1]]) for own in targets[:-1])
            return [middle for (middle,) in alone]
    return [((yield from rungs.between(study, targets)), count, False)]


def _ends_suffice(study: Study, targets: Sequence[Target]) -> Task[bool]:
    """As far as a sample shows."""
    sample = yield from study.sample(rules.SETTLING_ROWS)
    ends = run(unless_refused(rungs.ends(sample, targets)))
    if ends is None:
        return False
    spread = run(spread_of(sample, ends.influences))
    pairs = zip(targets[:-1], *ends.finish(spread), strict=False)
    return all(_settled(study, target, spread, foot, top) for target, foot, top in pairs)


def _should_pool(study: Study) -> Task[bool]:
    few = study.episodes < rules.FEW_EPISODES or bool(many_steps(study))
    long = study.rows >= rules.LONG_EPISODES * study.episodes
    rewards = yield from tally.rewards(study)
    return bool(
        few and long and endings.ends_steadily(study) and not endings.final_outcome(study, rewards)
    )
