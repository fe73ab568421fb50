"""What each command does."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from fdvf_fast import api
from fdvf_fast.cli import inputs
from fdvf_fast.cli.messages import in_flags
from fdvf_fast.cli.parser import UsageError
from fdvf_fast.errors import Notice
from fdvf_fast.learning.learn import learn
from fdvf_fast.model.examples import uniform_policy
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.reader import read_pomdp
from fdvf_fast.policies.policy import PolicyLike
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

_WRITERS: dict[str, Callable[..., object]] = {
    ".csv": pl.DataFrame.write_csv,
    ".tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".ndjson": pl.DataFrame.write_ndjson,
    ".arrow": pl.DataFrame.write_ipc,
}
_PICTURES = (".svg", ".png", ".pdf")
_PRINTED_ROWS = 1 << 16


def _evaluate(flags: Namespace) -> None:
    if max(len(flags.targets), len(flags.method or ()), len(inputs.rewards_of(flags))) > 1:
        raise UsageError("evaluate takes one target, method and reward. For more, use compare.")
    comparison = _estimate(flags)
    (estimate,) = comparison
    _deliver(estimate.to_dict() if flags.json else str(estimate), flags, comparison.report)
    _draw(flags.plot, lambda plots: plots.of_estimate(estimate, flags.plot_kind))


def _compare(flags: Namespace) -> None:
    names = list(inputs.targets_of(flags))
    if flags.baseline is not None and flags.baseline not in names:
        raise UsageError(f"The baseline {flags.baseline!r} is not among the targets {names}.")
    rewards = list(inputs.rewards_of(flags))
    if flags.rank and flags.rank not in rewards:
        raise UsageError(f"--rank takes one of the rewards {rewards}, not {flags.rank!r}.")
    comparison, asked = _estimate(flags), {"baseline": None, "joint": not flags.no_joint}
    tables = {}
    if flags.rank is not None:
        ranked_by = flags.rank or rewards[0]
        tables["rank"] = f"Ranked by {ranked_by}", comparison.rank(ranked_by)
    if (gain := flags.sample_size) is not None:
        title = f"Episodes needed to detect a gain of {gain:g}"
        tables["sample_size"] = title, comparison.sample_size(gain, flags.power)
    overview = comparison._overview(**asked)
    result: str | dict[str, Any]
    if flags.json:
        result = comparison.to_dict(**asked) | {key: plain(own[1]) for key, own in tables.items()}
    else:
        further: list[list[str | Table]] = [
            [Heading(title), Table.of(frame)] for title, frame in tables.values()
        ]
        result = Summary([*text.of_comparison(overview, whole=True).sections, *further]).text()
    _deliver(result, flags, partial(comparison.report, **asked))
    kind = flags.plot_kind or ("differences" if overview.decisions else "values")
    _draw(flags.plot, lambda plots: plots.of_comparison(overview, rewards[0], None, kind))


def _estimate(flags: Namespace) -> Comparison:
    targets, methods = inputs.targets_of(flags), inputs.methods_of(flags)
    _check_output(flags.report, flags.logs, flags, (".html", ".htm"))
    _check_output(flags.plot, flags.logs, flags, _PICTURES)
    if flags.plot_kind is not None and flags.plot is None:
        raise UsageError("--plot-kind needs --plot FILE.")
    by = vars(flags).get("by")
    comparison = api.compare(inputs.logs_of(flags), targets, methods, by=by, **_settings(flags))
    return Comparison(
        [_reworded(group, flags) for group in comparison._groups], vars(flags).get("baseline")
    )


def _learn(flags: Namespace) -> None:
    method, *others = inputs.methods_of(flags)
    if others:
        raise UsageError("learn takes one method.")
    _check_output(flags.report, flags.logs, flags, (".html", ".htm"))
    _check_output(flags.output, flags.logs, flags, (".json", ".txt"))
    _check_output(flags.sql, flags.logs, flags, (".sql", ".txt"))
    _check_output(flags.plot, flags.logs, flags, _PICTURES)
    settings = {"max_depth": flags.max_depth, "folds": flags.folds, **_settings(flags)}
    fit = learn(inputs.logs_of(flags), flags.features, method=method, **settings)
    fit = Learned(fit._rules, [_reworded(group, flags) for group in fit._comparison._groups])
    if flags.output is not None:
        print(f"Wrote {printable(str(fit.save(flags.output)))}", file=sys.stderr)
    _deliver(fit.to_dict() if flags.json else fit._summary(whole=True).text(), flags, fit.report)
    if flags.plot is not None:
        from fdvf_fast.results.pages.policy_chart import PolicyChart

        _draw(flags.plot, lambda _: PolicyChart.of(fit._rules))
    if flags.sql is not None:
        with replacing(flags.sql) as file:
            file.write(f"{fit.to_sql()}\n".encode())


def _draw(path: str | None, chart: Callable[[Any], Any]) -> None:
    """`chart` is given the module of plots, since importing matplotlib takes longer than most
    commands."""
    if path is not None:
        from fdvf_fast.results.pages import images, plots

        picture = images.image(chart(plots), Path(path).suffix.lower()[1:])
        with replacing(path) as file:
            file.write(picture)


def _settings(flags: Namespace) -> dict[str, Any]:
    plain_ones = {
        name: getattr(flags, name) for name in ("horizon", "discount", "level", "seed", "progress")
    }
    return plain_ones | {"rewards": inputs.rewards_of(flags), "behavior": inputs.behavior_of(flags)}


def _reworded(group: Group, flags: Namespace) -> Group:
    @cache
    def reworded(notice: Notice) -> Notice:
        return replace(notice, remedy=in_flags(notice.remedy, flags))

    estimates = (
        replace(own, warnings=tuple(map(reworded, own.warnings))) for own in group.estimates
    )
    notices = {pair: tuple(map(reworded, own)) for pair, own in group.notices.items()}
    return replace(group, estimates=tuple(estimates), notices=notices)


def _deliver(
    result: str | Mapping[str, Any], flags: Namespace, report: Callable[..., object]
) -> None:
    """A closed pipe does not cost the report, nor a full disk the printed result."""
    try:
        _print(result)
    finally:
        if flags.report is not None:
            report(flags.report, title=flags.title)
            print(f"Wrote {printable(flags.report)}", file=sys.stderr)


def _simulate(flags: Namespace) -> None:
    if flags.json and flags.output is None:
        raise UsageError("--json describes the file that --output names: give both.")
    suffix = _check_output(flags.output, [flags.model], flags, _WRITERS)
    model, behavior = _model_and_behavior(flags)
    size = flags.episodes, flags.horizon
    log = model.simulate(behavior, *size, seed=flags.seed, states=flags.states)
    if flags.output is None:
        for position, rows in enumerate(log.iter_slices(_PRINTED_ROWS)):
            sys.stdout.write(rows.write_csv(include_header=position == 0))
        return
    with replacing(flags.output) as file:
        _WRITERS[suffix](log, file)
    written = {"output": flags.output, "episodes": flags.episodes, "rows": log.height}
    sizes = f"{counted(flags.episodes, 'episode')}, {counted(log.height, 'row')}"
    _print(written if flags.json else f"Wrote {printable(flags.output)}: {sizes}")


def _coverage(flags: Namespace) -> None:
    _check_output(flags.plot, [flags.model], flags, _PICTURES)
    model, behavior = _model_and_behavior(flags)
    found = coverage(
        model,
        behavior,
        inputs.table_of(flags.target, flags),
        flags.horizon,
        discount=flags.discount,
        reward_shift=flags.reward_shift,
        method=flags.method,
        samples=flags.samples,
        seed=flags.seed,
    )
    tables = {"worst": found.worst(), "steps": found.to_polars()}
    _print(plain(tables) if flags.json else str(found))
    _draw(flags.plot, lambda plots: plots.model_coverage(tables["steps"]))


def _model_and_behavior(flags: Namespace) -> tuple[POMDP, PolicyLike]:
    model = read_pomdp(flags.model)
    if flags.behavior is None:
        return model, uniform_policy(model)
    return model, inputs.table_of(flags.behavior, flags)


def _check_output(
    path: str | None, sources: list[str], flags: Namespace, suffixes: Collection[str]
) -> str:
    """Its suffix. It is checked before the work, and may not be one of the inputs."""
    if path is None:
        return ""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise UsageError(f"The name {path!r} must end in {' or '.join(suffixes)}.")
    if (destination := check_destination(path)).exists():
        read = (
            file for source in sources + inputs.policy_files(flags) for file in find_files([source])
        )
        if any(os.path.samefile(destination, file.path) for file in read):
            raise UsageError(f"{path} is one of the inputs, and would be overwritten.")
    return suffix


def _print(result: str | Mapping[str, Any]) -> None:
    shown = result if isinstance(result, str) else json.dumps(result, allow_nan=False, indent=2)
    print(shown, flush=True)


COMMANDS = {
    "evaluate": _evaluate,
    "compare": _compare,
    "learn": _learn,
    "simulate": _simulate,
    "coverage": _coverage,
}
