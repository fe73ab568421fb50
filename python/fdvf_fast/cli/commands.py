"""This module runs each command."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from fdvf_fast import api
from fdvf_fast.cli import inputs
from fdvf_fast.cli.messages import in_flags
from fdvf_fast.cli.parser import COMMANDS, WRITERS, UsageError
from fdvf_fast.errors import Notice
from fdvf_fast.learning.learn import learn
from fdvf_fast.results.comparison import Comparison
from fdvf_fast.results.files import check_destination, replacing
from fdvf_fast.results.group import Group
from fdvf_fast.results.learned import Learned
from fdvf_fast.results.plain import plain
from fdvf_fast.results.words import text
from fdvf_fast.results.words.summary import Heading, Summary
from fdvf_fast.results.words.table import Table
from fdvf_fast.sources.paths import find_files
from fdvf_fast.theory.problem import coverage
from fdvf_fast.wording import counted, printable

_PRINTED_ROWS = 1 << 16


def run(flags: Namespace) -> None:
    """Checks before the work that each output can be written, and is none of the inputs."""
    given = vars(flags)
    for path in filter(None, map(given.get, ("report", "plot", "output", "sql"))):
        if (destination := check_destination(path)).exists():
            sources = [*(given.get("logs") or [flags.model]), *inputs.policy_files(flags)]
            read = (file for source in sources for file in find_files([source]))
            if any(os.path.samefile(destination, file.path) for file in read):
                raise UsageError(f"{path} is one of the inputs, and would be overwritten.")
    commands = _evaluate, _compare, _learn, _simulate, _coverage
    dict(zip(COMMANDS, commands, strict=True))[flags.command](flags)


def _evaluate(flags: Namespace) -> None:
    if max(len(flags.targets), len(flags.method), len(inputs.rewards_of(flags))) > 1:
        raise UsageError("evaluate takes one target, method and reward. For more, use compare.")
    comparison = _estimate(flags)
    (estimate,) = comparison
    _deliver(estimate.to_dict() if flags.json else str(estimate), flags, comparison.report)
    _draw(flags.plot, lambda plots: plots.of_estimate(estimate, flags.plot_kind))


def _compare(flags: Namespace) -> None:
    names, rewards = list(inputs.targets_of(flags)), list(inputs.rewards_of(flags))
    if flags.baseline not in (None, *names):
        raise UsageError(f"The baseline {flags.baseline!r} is not among the targets {names}.")
    gain, planned = flags.sample_size or (None, None)
    for reward in flags.rank, planned:
        if reward and reward not in rewards:
            raise UsageError(f"{reward!r} is not among the rewards {rewards}.")
    comparison = _estimate(flags, by=flags.by, by_step=flags.by_step or flags.plot_kind == "steps")
    joint, tables = not flags.no_joint, {}
    if flags.rank is not None:
        ranked_by = flags.rank or rewards[0]
        tables["rank"] = f"Ranked by {ranked_by}", comparison.rank(ranked_by)
    overview = comparison._overview(None, joint)
    if gain is not None:
        title = overview.terms(f"Episodes needed to detect a gain of {gain:g}")
        tables["sample_size"] = title, comparison.sample_size(gain, flags.power, reward=planned)
    if flags.sensitivity is not None:
        strength = None if flags.sensitivity is True else flags.sensitivity
        tables["sensitivity"] = "Unlogged causes", comparison.sensitivity(strength)
    result = comparison.to_dict(joint=joint) if flags.json else {}
    sections = list(text.of_comparison(overview, whole=True).sections)
    for key, (title, frame) in tables.items():
        result[key] = plain(frame)
        sections.append([Heading(title), Table.of(frame)])
    report = partial(comparison.report, joint=joint)
    _deliver(result if flags.json else Summary(sections).text(), flags, report)
    kind = flags.plot_kind or ("differences" if overview.decisions else "values")
    _draw(flags.plot, lambda plots: plots.of_comparison(overview, rewards[0], None, kind))


def _estimate(flags: Namespace, **question: Any) -> Comparison:
    targets, methods = inputs.targets_of(flags), inputs.methods_of(flags)
    if flags.plot_kind is not None and flags.plot is None:
        raise UsageError("--plot-kind needs --plot FILE.")
    question |= _settings(flags)
    found = api.compare(inputs.logs_of(flags), targets, methods, **question)
    return Comparison(_reworded(found, flags), vars(flags).get("baseline"))


def _learn(flags: Namespace) -> None:
    method, *others = inputs.methods_of(flags)
    if others:
        raise UsageError("learn takes one method.")
    settings = {"max_depth": flags.max_depth, "folds": flags.folds, **_settings(flags)}
    fit = learn(inputs.logs_of(flags), flags.features or None, method=method, **settings)
    fit = Learned(fit._rules, _reworded(fit._comparison, flags))
    if flags.output is not None:
        print(f"Wrote {printable(str(fit.save(flags.output)))}", file=sys.stderr)
    _deliver(fit.to_dict() if flags.json else fit._summary(whole=True).text(), flags, fit.report)
    _draw(flags.plot, lambda plots: plots.PolicyChart.of(fit._rules))
    if flags.sql is not None:
        with replacing(flags.sql) as file:
            file.write(f"{fit.to_sql()}\n".encode())


def _draw(path: str | None, chart: Callable[[Any], Any]) -> None:
    """Draws what `chart` picks from the module of plots, whose import is slow and so comes late."""
    if path is not None:
        from fdvf_fast.results.pages import images, plots

        picture = images.image(chart(plots), Path(path).suffix.lower()[1:])
        with replacing(path) as file:
            file.write(picture)


def _settings(flags: Namespace) -> dict[str, Any]:
    """Gives the keywords that the commands on logs share."""
    same = _keywords(flags, "horizon discount level seed progress")
    return same | {"rewards": inputs.rewards_of(flags), "behavior": inputs.behavior_of(flags)}


def _keywords(flags: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in names.split()}


def _reworded(comparison: Comparison, flags: Namespace) -> list[Group]:
    """Gives a comparison's groups, with remedies that name flags in place of keywords."""

    @cache
    def reworded(notices: tuple[Notice, ...]) -> tuple[Notice, ...]:
        return tuple(replace(notice, remedy=in_flags(notice.remedy, flags)) for notice in notices)

    return [
        replace(
            group,
            estimates=tuple(replace(e, warnings=reworded(e.warnings)) for e in group.estimates),
            notices={pair: reworded(notices) for pair, notices in group.notices.items()},
        )
        for group in comparison._groups
    ]


def _deliver(result: str | dict[str, Any], flags: Namespace, report: Callable[..., Path]) -> None:
    """A closed pipe does not cost the report, nor a full disk the printed result."""
    try:
        _print(result)
    finally:
        if flags.report is not None:
            print("Wrote", printable(str(report(flags.report, title=flags.title))), file=sys.stderr)


def _simulate(flags: Namespace) -> None:
    if flags.json and flags.output is None:
        raise UsageError("--json describes the file that --output names: give both.")
    model, behavior = inputs.model_of(flags)
    size = flags.episodes, flags.horizon
    log = model.simulate(behavior, *size, seed=flags.seed, states=flags.states)
    if flags.output is None:
        for position, rows in enumerate(log.iter_slices(_PRINTED_ROWS)):
            sys.stdout.write(rows.write_csv(include_header=position == 0))
        return
    with replacing(flags.output) as file:
        WRITERS[Path(flags.output).suffix.lower()](log, file)
    written = {"output": flags.output, "episodes": flags.episodes, "rows": log.height}
    sizes = f"{counted(flags.episodes, 'episode')}, {counted(log.height, 'row')}"
    _print(written if flags.json else f"Wrote {printable(flags.output)}: {sizes}")


def _coverage(flags: Namespace) -> None:
    model, behavior = inputs.model_of(flags)
    target, keys = inputs.table_of(flags.target, flags), "discount reward_shift method samples seed"
    found = coverage(model, behavior, target, flags.horizon, **_keywords(flags, keys))
    tables = {"worst": found.worst(), "steps": found.to_polars()}
    _print(plain(tables) if flags.json else str(found))
    _draw(flags.plot, lambda plots: plots.model_coverage(tables["steps"]))


def _print(result: str | Mapping[str, Any]) -> None:
    shown = result if isinstance(result, str) else json.dumps(result, allow_nan=False, indent=2)
    print(shown, flush=True)
