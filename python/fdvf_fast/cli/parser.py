"""This module declares the commands and their flags."""

import argparse
import csv
import json
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

import polars as pl

from fdvf_fast.methods.registry import METHODS
from fdvf_fast.theory import problem

PROGRAM = "fdvf-fast"
READER_SHORTCUTS = ("separator", "decimal_comma", "skip_lines")
WRITERS: dict[str, Callable[..., object]] = {
    ".csv": pl.DataFrame.write_csv,
    ".tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".ndjson": pl.DataFrame.write_ndjson,
    ".arrow": pl.DataFrame.write_ipc,
}
COMMANDS = {
    "evaluate": ("LOGS --target FILE", "estimate one policy's value from a log"),
    "compare": ("LOGS --target FILE [--target ...]", "tell which policies beat the logging one"),
    "learn": ("LOGS", "learn a better policy, and what it gains"),
    "simulate": ("MODEL --episodes N --horizon N", "write a log of a .pomdp model"),
    "coverage": ("MODEL --target FILE --horizon N", "tell how well a model's logs cover a policy"),
}


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


class _Once(argparse.Action):
    """Refuses a repeated flag, where argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("given", set())
        if self.dest in given:
            parser.error(f"{flag} is given twice")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Estimate what new policies would earn, from logs of the old one.",
        epilog=f"Example: {PROGRAM} compare log.csv --target a.csv --target b.csv --report r.html",
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {version('fdvf_fast')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    declarations = _evaluate, _compare, _learn, _simulate, _coverage
    for (name, (needs, about)), declare in zip(COMMANDS.items(), declarations, strict=True):
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.usage = f"%(prog)s {needs} [options]"
        command.register("action", None, _Once)
        _add(command, "--json", "print the result as JSON")
        declare(command)
        _reading(command, "policy-", "policy files")
    return parser


def _add(group: Any, usage: str, meaning: str = "", **settings: Any) -> None:
    """Declares a flag from its usage, such as "--seed N". Its placeholder gives its type."""
    flag, _, placeholder = usage.partition(" ")
    lists = {"action": "extend", "type": names}
    kinds: Any = {"N": {"type": int}, "X": {"type": float}, "COLUMNS": lists, "NAMES": lists}
    if placeholder:
        settings = {"metavar": placeholder, **kinds.get(placeholder, {})} | settings
    if settings.get("default") is not None:
        meaning = f"{meaning} (default: %(default)s)".lstrip()
    elif settings.get("action") in ("append", "extend"):
        settings["default"] = []
    settings = settings or {"action": "store_true"}
    group.add_argument(*flag.split("/"), help=meaning, **settings)


def _output(command: argparse.ArgumentParser, flag: str, meaning: str, *suffixes: str) -> None:
    def checked(path: str) -> str:
        if not path.lower().endswith(suffixes):
            raise argparse.ArgumentTypeError(f"{path!r} must end in {' or '.join(suffixes)}")
        return path

    _add(command, f"{flag} FILE", f"{meaning}: {', '.join(suffixes)}", type=checked)


def _evaluate(command: argparse.ArgumentParser) -> None:
    _policies(command, "value, ladder, weights or coverage", "")
    _on_logs(command, "Policy evaluation")


def _compare(command: argparse.ArgumentParser) -> None:
    add = partial(_add, command)
    add("--baseline NAME", "compare with this target, not the logging policy")
    add("--by COLUMN", "also judge each of this column's segments")
    add("--by-step", "also show the gain as the horizon grows")
    add("--no-joint", "intervals for one policy at a time")
    add("--rank REWARD", "also rank the policies, by default by the first", nargs="?", const="")
    meaning = "also size unlogged causes, by default as strong as the strongest column"
    add("--sensitivity STRENGTH", meaning, type=float, nargs="?", const=True)
    add("--sample-size [REWARD=]GAIN", "the episodes needed to detect it", type=gain)
    add("--power X", "the chance of detecting it", default=0.8)
    _policies(command, "differences, values, segments or steps", "Repeat these for each policy. ")
    _on_logs(command, "Policy evaluation")


def _learn(command: argparse.ArgumentParser) -> None:
    add = partial(_add, command)
    add("--features COLUMNS", "to choose by (default: the observation)")
    add("--max-depth N", "of a tree (default: a table, for labels)")
    add("--folds N", default=5)
    _output(command, "-o/--output", "save the policy, for --target", ".json", ".txt")
    _output(command, "--sql", "also write it as a CASE expression", ".sql", ".txt")
    _on_logs(command, "Learned policy")


def _on_logs(command: argparse.ArgumentParser, title: str) -> None:
    add = partial(_add, command)
    formats = "CSV, Parquet, JSON, Arrow, .xlsx, .zip, Stata, SAS, SPSS"
    add("logs LOGS", f"files, folders or globs: {formats}", nargs="+")
    _output(command, "--report", "also write a report", ".html", ".htm")
    add("--title TEXT", "the report's title", default=title)
    _output(command, "--plot", "also draw a chart", ".svg", ".png", ".pdf")
    add("--progress", "default: only in a terminal", action=argparse.BooleanOptionalAction)
    _methods(command.add_argument_group("estimation"))
    _columns(command.add_argument_group("the log's columns", "COLUMNS is a list with commas."))
    about = "REWARD is one of the --reward columns, and can be left out if there is only one."
    add = partial(_add, command.add_argument_group("metrics", about))
    add("--lower-is-better COLUMNS", "these rewards are costs")
    add("--margin [REWARD=]X", "the loss tolerated; if negative, the gain asked", action="append")
    add("--per [REWARD=]COLUMN", "divide by this sum; 1 counts the steps", action="append")
    _reading(command, "", "the log")


def _policies(command: argparse.ArgumentParser, plots: str, about: str) -> None:
    _add(command, "--plot-kind KIND", plots)
    group = command.add_argument_group("target policies", about + "NAME= is optional.")
    for flag, form, meaning in [
        ("--target", "FILE", "a table of the probability of each action, by observation"),
        ("--target-action", "COLUMN", "the action that it takes"),
        ("--target-rule", "SQL", "its action, from the row's columns and the logged action"),
        ("--target-probability", "COLUMN", "its probability of the logged action"),
        ("--target-probabilities", "ACTION:COLUMN,...", "its probability of each action"),
    ]:
        tagged = partial(lambda *pair: pair, flag)
        _add(group, f"{flag} [NAME=]{form}", meaning, dest="targets", action="append", type=tagged)


def _methods(group: Any) -> None:
    add, either = partial(_add, group), partial(_add, group.add_mutually_exclusive_group())
    add("--method NAMES", f"{', '.join(METHODS)}; the first gives the verdicts (default: auto)")
    either("--lags N[,N]", "for fdvf and minimax methods: steps of history, future", type=window)
    either("--windows N[,N]", "the same, with the steps crossed", type=window)
    either("--beliefs", "a fitted model's beliefs, in place of those")
    add("--stationary", "pool the steps, for those same methods")
    add("--ridge X", "the penalty of the minimax methods")
    add("--horizon N", "count only the first N steps")
    add("--discount X", default=1.0)
    add("--level X", "of the intervals", default=0.95)
    add("--seed N", default=0)


def _columns(group: Any) -> None:
    add, either = partial(_add, group), partial(_add, group.add_mutually_exclusive_group())
    either("--episode COLUMNS", "what identifies an episode (default: episode)")
    either("--no-episode", "each row is an episode")
    either = partial(_add, group.add_mutually_exclusive_group())
    either("--step COLUMN", "what orders an episode's rows", default="step")
    either("--time COLUMN", "the same, where its integers may have gaps")
    either("--no-step", "the rows are in order")
    add("--date-format FORMAT", "of --step or --time, such as %%d/%%m/%%Y")
    add("--observation COLUMNS", "what the policies see (default: observation)")
    add("--action COLUMN", "the action taken", default="action")
    add("--reward COLUMNS", "what is summed (default: reward)")
    add("--outcome COLUMNS", "what counts once, at the end")
    add("--no-outcome", "sum a reward that each episode repeats")
    add("--missing-reward X", "what an empty reward stands for")
    either = partial(_add, group.add_mutually_exclusive_group())
    chance = "the probability of the action taken, or one number for all rows"
    either("--propensity COLUMN|X", chance, default="propensity", type=column_or_number)
    either("--log-propensity COLUMN", "its natural logarithm")
    either("--behavior FILE", "a table of the logging policy")
    optional = {"nargs": "?", "const": [], "action": _Once}
    either("--behavior-counts COLUMNS", "count the actions, by default by observation", **optional)
    either("--behavior-inferred COLUMNS", "infer the propensities, from these too", **optional)
    add("--available COLUMN", "false where there was no choice")
    add("--truncated COLUMN", "true where an episode was cut off")
    add("--cluster COLUMN", "the independent unit (default: the episode)")
    add("--sample-weight COLUMN", "an episode's weight")
    add("--memory N", "earlier steps that the policies see", default=0)


def _reading(command: argparse.ArgumentParser, prefix: str, what: str) -> None:
    about = "These are needed only for a file that can be read in two ways."
    add = partial(_add, command.add_argument_group(f"reading {what}", about))
    add(f"--{prefix}separator CHAR", "such as ';' or '\\t'", type=_unescaped)
    add(f"--{prefix}decimal-comma", "numbers like 0,5", action="store_true", default=None)
    add(f"--{prefix}skip-lines N", "lines above the header")
    other = "any other keyword of polars' reader; the value is JSON or text"
    add(f"--{prefix}read-option KEY=VALUE", other, action="append", type=_option)


def _on_model(command: argparse.ArgumentParser) -> Callable[..., None]:
    add = partial(_add, command)
    add("model MODEL", "a file in Cassandra's .pomdp format")
    add("--behavior FILE", "a table of the logging policy (default: uniform)")
    add("--horizon N", "steps in an episode", required=True)
    add("--seed N", default=0)
    return add


def _simulate(command: argparse.ArgumentParser) -> None:
    add = _on_model(command)
    add("--episodes N", "how many to simulate", required=True)
    add("--states", "add the hidden state as a column")
    _output(command, "-o/--output", "in place of printing CSV", *WRITERS)


def _coverage(command: argparse.ArgumentParser) -> None:
    add = _on_model(command)
    add("--target FILE", "a table of the policy to evaluate", required=True)
    add("--discount X", default=1.0)
    add("--reward-shift X", "added to every reward", default=0.0)
    add("--method", "list paths, or sample them", choices=problem.METHODS, default="auto")
    add("--samples N", "episodes to sample", default=problem.SAMPLES)
    _output(command, "--plot", "also draw the coefficients by step", ".svg", ".png", ".pdf")


def names(text: str) -> list[str]:
    """Splits a list with commas, in which quotes protect a name that has one."""
    listed = next(csv.reader(text.splitlines(), skipinitialspace=True), [])
    return listed or [text]


def gain(text: str) -> tuple[float, str | None]:
    reward, _, size = text.rpartition("=")
    return float(size), reward or None


def column_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def window(text: str) -> tuple[int, int]:
    history, _, future = text.partition(",")
    return int(history), int(future or history)


def _unescaped(text: str) -> str:
    return {"\\t": "\t", "\\r": "\r", "\\n": "\n"}.get(text, text)


def _option(text: str) -> tuple[str, Any]:
    key, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        parsed = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        parsed = _unescaped(value)
    key = key.replace("-", "_")
    # A marker such as -999 or None is matched as text, and a sheet may be called 2024.
    is_text = key in ("null_values", "sheet_name") and not isinstance(parsed, str | list | dict)
    return key, value if is_text else parsed
