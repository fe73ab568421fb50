"""This module turns flags into the objects that the library takes."""

import os
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fdvf_fast.cli.parser import READER_SHORTCUTS, UsageError, column_or_number, names
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.windows import Windows
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.methods.fit import Method
from fdvf_fast.methods.registry import METHODS, resolve
from fdvf_fast.model.examples import uniform_policy
from fdvf_fast.model.pomdp import POMDP, read_pomdp
from fdvf_fast.policies.policy import Counts, Inferred, Policy, PolicyLike
from fdvf_fast.sources.headers import literal
from fdvf_fast.sources.text import typed_values


def logs_of(flags: Namespace) -> Logs:
    logarithm, aim = flags.log_propensity, next(iter(rewards_of(flags).values()))
    return Logs(
        flags.logs,
        episode=None if flags.no_episode else flags.episode or "episode",
        step=_step(flags),
        observation=flags.observation or "observation",
        action=flags.action,
        reward="reward" if aim.outcome else aim.column,
        outcome=aim.column if aim.outcome else None,
        propensity=flags.propensity if logarithm is None else _column(logarithm).exp(),
        available=flags.available,
        truncated=flags.truncated,
        cluster=flags.cluster,
        sample_weight=flags.sample_weight,
        memory=flags.memory,
        read_options=_read_options(flags, ""),
    )


def rewards_of(flags: Namespace) -> dict[str, Metric]:
    given = flags.outcome + flags.reward or ["reward"]
    if len(set(given)) < len(given):
        raise UsageError("--reward or --outcome names a column twice.")
    costs = _by_reward("--lower-is-better", [f"{name}=" for name in flags.lower_is_better], given)
    margins: dict[str, Any] = _by_reward("--margin", flags.margin, given)
    per, missing = _by_reward("--per", flags.per, given), flags.missing_reward
    return {
        name: Metric(
            name if missing is None else _filled(_column(name), missing, name in flags.outcome),
            greater_is_better=name not in costs,
            margin=margins.get(name),
            per=per.get(name),
            outcome=name in flags.outcome or (False if flags.no_outcome else None),
        )
        for name in given
    }


def _by_reward(flag: str, settings: list[str], rewards: list[str]) -> dict[str, str | float]:
    found = {}
    for setting in settings:
        name, sign, value = setting.rpartition("=")
        name = name if sign or len(rewards) > 1 else rewards[0]
        if name not in rewards or name in found:
            raise UsageError(f"{flag} must name, once each, rewards among {rewards}, not {name!r}.")
        found[name] = column_or_number(value)
    return found


def _filled(column: pl.Expr, value: float, is_outcome: bool) -> pl.Expr:
    # NaN counts as missing too, and `fill_nan` would refuse a column of booleans or text.
    missing = column.is_null() | column.cast(pl.Float64, strict=False).is_nan()
    return pl.when(missing.all() if is_outcome else missing).then(value).otherwise(column)


def _column(name: str) -> pl.Expr:
    return pl.col(literal(name))


def table_of(path: str, flags: Namespace) -> Policy:
    return Policy(path, read_options=_read_options(flags, "policy_"))


def model_of(flags: Namespace) -> tuple[POMDP, PolicyLike]:
    """Reads the model, and the policy that logs it."""
    model = read_pomdp(flags.model)
    return model, table_of(flags.behavior, flags) if flags.behavior else uniform_policy(model)


def behavior_of(flags: Namespace) -> Policy | Counts | Inferred | None:
    if flags.behavior_inferred is not None:
        return Inferred(*flags.behavior_inferred)
    if flags.behavior_counts is not None:
        return Counts(*flags.behavior_counts)
    return None if flags.behavior is None else table_of(flags.behavior, flags)


def targets_of(flags: Namespace) -> dict[str, Policy]:
    if not flags.targets:
        raise UsageError("Name a policy to evaluate, with --target FILE.")
    given, targets = [(flag, *_named(flag, text)) for flag, text in flags.targets], {}
    short = [name or (_stem(text) if flag == "--target" else text) for flag, name, text in given]
    for (flag, name, source), usual in zip(given, short, strict=True):
        name = name or (usual if short.count(usual) == 1 else source)
        if name in targets:
            raise UsageError(f"Two targets are named {name!r}. Name each: --target NAME=FILE.")
        targets[name] = table_of(source, flags) if flag == "--target" else _RULES[flag](source)
    return targets


def methods_of(flags: Namespace) -> list[str | Method]:
    asked: dict[str, tuple[str, Any]] = {}
    if flags.lags or flags.windows or flags.beliefs:
        family = Lags if flags.lags else Windows if flags.windows else Beliefs
        asked["features"] = family.__name__.lower(), family(*flags.lags or flags.windows or ())
    if flags.stationary:
        asked["stationary"] = "stationary", True
    if flags.ridge is not None:
        asked["ridge"] = "ridge", flags.ridge
    names = list(dict.fromkeys(flags.method or ["auto"]))
    for setting, (flag, _) in asked.items():
        able = [name for name, method in METHODS.items() if hasattr(method, setting)]
        if not set(names) & set(able):
            raise UsageError(f"--{flag} needs --method {' or '.join(able)}.")

    def adjusted(name: str) -> str | Method:
        usual: Any = resolve(name)
        settings = {key: value for key, (_, value) in asked.items() if hasattr(usual, key)}
        return replace(usual, **settings) if settings else name

    return list(map(adjusted, names))


def policy_files(flags: Namespace) -> list[str]:
    targets = vars(flags).get("targets", ())
    tables = [_named(flag, text)[1] for flag, text in targets if flag == "--target"]
    return [path for path in (*tables, vars(flags).get("target"), flags.behavior) if path]


def _step(flags: Namespace) -> str | pl.Expr | None:
    if flags.no_step:
        return None
    if flags.date_format is not None:
        return _column(flags.time or flags.step).cast(pl.String).str.to_datetime(flags.date_format)
    return flags.step if flags.time is None else _column(flags.time).rank("dense")


def _read_options(flags: Namespace, prefix: str) -> dict[str, Any]:
    shortcuts = {key: getattr(flags, prefix + key) for key in READER_SHORTCUTS}
    given = {key: value for key, value in shortcuts.items() if value is not None}
    return given | dict(getattr(flags, prefix + "read_option"))


def _named(flag: str, text: str) -> tuple[str, str]:
    """Splits NAME=SOURCE, unless the sign belongs to a rule, or to a path like day=3/policy.csv."""
    name, sign, source = text.partition("=")
    is_path = flag == "--target" and os.path.exists(text)
    is_rule = flag == "--target-rule" and not name.replace("-", "_").isidentifier()
    return (name, source) if sign and not (is_path or is_rule) else ("", text)


def _stem(source: str) -> str:
    path = Path(source)
    return Path(path.stem).stem if path.suffix in (".gz", ".zst", ".zip") else path.stem or source


def _by_action(source: str) -> Policy:
    actions, signs, columns = zip(*(pair.rpartition(":") for pair in names(source)), strict=True)
    labels = typed_values(pl.Series("action", actions))
    if not all(signs) or labels.is_duplicated().any():
        raise UsageError(f"Expected one ACTION:COLUMN for each action, not {source!r}.")
    return Policy(probabilities=dict(zip(labels, map(_column, columns), strict=True)))


def _rule(text: str) -> Policy:
    try:
        return Policy(action=pl.sql_expr(text))
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"--target-rule takes an SQL expression: {error}") from None


_RULES: dict[str, Callable[[str], Policy]] = {
    "--target-action": lambda name: Policy(action=_column(name)),
    "--target-rule": _rule,
    "--target-probability": lambda name: Policy(logged_probability=_column(name)),
    "--target-probabilities": _by_action,
}
