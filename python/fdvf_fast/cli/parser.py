"""The commands' flags."""

import argparse
import csv
import json
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from fdvf_fast.methods.registry import METHODS
from fdvf_fast.theory import problem

PROGRAM = "fdvf-fast"
READER_SHORTCUTS = ("separator", "decimal_comma", "skip_lines")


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


class _Version(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        print(PROGRAM, version("fdvf_fast"))
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Estimate what new policies would earn, from logs of the old one.",
        epilog=f"Example: {PROGRAM} compare log.csv --target a.csv --target b.csv --report r.html",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    kinds: list[tuple[str, str, str, Callable[[argparse.ArgumentParser], None]]] = [
        (
            "evaluate",
            "LOGS --target FILE",
            "estimate one policy's value from a log",
            partial(_estimating, several=False),
        ),
        (
            "compare",
            "LOGS --target FILE [--target FILE ...]",
            "tell which policies beat the logging policy",
            partial(_estimating, several=True),
        ),
        ("learn", "LOGS", "learn a better policy, and what it gains", _learning),
        (
            "simulate",
            "MODEL --episodes N --horizon N",
            "write a log of a .pomdp model",
            _simulating,
        ),
        (
            "coverage",
            "MODEL --target FILE --horizon N",
            "tell how well logs of a .pomdp model would support a policy",
            _covering,
        ),
    ]
    for name, needs, about, add_flags in kinds:
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.usage = f"%(prog)s {needs} [options]"
        command.register("action", None, _Once)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        add_flags(command)
        _reading(command, "policy-", "policy files")
    return parser


def _estimating(command: argparse.ArgumentParser, several: bool) -> None:
    add = command.add_argument
    if several:
        add("--baseline", metavar="NAME", help="compare with this target, not the logging policy")
        add("--by", metavar="COLUMN", help="also judge each of this column's segments")
        add("--no-joint", action="store_true", help="intervals for one policy at a time")
        add(
            "--rank",
            nargs="?",
            const="",
            metavar="REWARD",
            help="also rank the policies (default: by the first reward)",
        )
        add("--sample-size", type=float, metavar="GAIN", help="the episodes needed to detect it")
        add("--power", type=float, default=0.8, metavar="X", help="of that (default: 0.8)")
    kinds = "differences, values or segments" if several else "value, ladder, weights or coverage"
    add("--plot", metavar="FILE", help="also draw a chart: .svg, .png or .pdf")
    add("--plot-kind", metavar="KIND", help=kinds + ", of the first reward" * several)
    _policies(command, several)
    _on_logs(command, several, "Policy evaluation")


def _learning(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--features", **_LIST, metavar="COLUMNS", help="to choose by (default: the observation)")
    add("--max-depth", type=int, metavar="N", help="of a tree (default: a table, for labels)")
    add("--folds", type=int, default=5, metavar="N", help="default: 5")
    add("-o", "--output", metavar="FILE", help="save the policy as .json, which --target reads")
    add("--sql", metavar="FILE", help="also write it as a CASE expression: .sql")
    add("--plot", metavar="FILE", help="also draw it: .svg, .png or .pdf")
    _on_logs(command, True, "Learned policy")


def _on_logs(command: argparse.ArgumentParser, several: bool, title: str) -> None:
    add = command.add_argument
    add(
        "logs",
        nargs="+",
        metavar="LOGS",
        help="files, folders or globs: CSV, Parquet, JSON, Arrow, .xlsx, .zip, Stata, SAS, SPSS",
    )
    add("--report", metavar="FILE", help="also write an HTML report")
    add("--title", default=title, help="the report's title")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: only in a terminal")
    _methods(command, several)
    _columns(command, several)
    _metrics(command)
    _reading(command, "", "the log")


def _policies(command: argparse.ArgumentParser, several: bool) -> None:
    about = "Repeat these for each policy. " * several + "NAME= is optional."
    add = command.add_argument_group("target policies" if several else "target policy", about)
    for flag, kind, form, meaning in [
        ("--target", "table", "FILE", "a table of the probability of each action, by observation"),
        ("--target-action", "action", "COLUMN", "the log's column of the action that it takes"),
        (
            "--target-probability",
            "logged_probability",
            "COLUMN",
            "the log's column of its probability of the logged action",
        ),
        (
            "--target-probabilities",
            "probabilities",
            "ACTION:COLUMN,...",
            "the log's column of its probability of each action",
        ),
    ]:
        tagged = partial(_tagged, kind)
        add.add_argument(
            flag,
            dest="targets",
            action="append",
            default=[],
            type=tagged,
            metavar=f"[NAME=]{form}",
            help=meaning,
        )


def _methods(command: argparse.ArgumentParser, several: bool) -> None:
    group = command.add_argument_group("estimation")
    add = group.add_argument
    more = "; with several, the first gives the verdicts" * several
    add("--method", **_LIST, metavar="NAME", help=f"{', '.join(METHODS)} (default: auto){more}")
    either = group.add_mutually_exclusive_group().add_argument
    window: dict[str, Any] = {"type": _window, "metavar": "N[,N]"}
    either("--lags", **window, help="for fdvf and the minimax methods: steps of history, future")
    either("--windows", **window, help="the same, with the steps crossed")
    either("--beliefs", action="store_true", help="a fitted model's beliefs, in place of those")
    add("--stationary", action="store_true", help="pool the steps, for those same methods")
    add("--ridge", type=float, metavar="X", help="the penalty of the minimax methods")
    add("--horizon", type=int, metavar="N", help="count only the first N steps")
    add("--discount", type=float, default=1.0, metavar="X", help="default: 1")
    add("--level", type=float, default=0.95, metavar="X", help="of the intervals (default: 0.95)")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def _columns(command: argparse.ArgumentParser, several: bool) -> None:
    about = "Each defaults to the flag's own name. COLUMNS is a list with commas."
    group = command.add_argument_group("the log's columns", about)
    add = group.add_argument
    either = group.add_mutually_exclusive_group().add_argument
    either("--episode", **_LIST, metavar="COLUMNS", help="what identifies an episode")
    either("--no-episode", action="store_true", help="each row is an episode")
    either = group.add_mutually_exclusive_group().add_argument
    either("--step", default="step", metavar="COLUMN", help="what orders an episode's rows")
    either("--time", metavar="COLUMN", help="the same, where its integers may have gaps")
    either("--no-step", action="store_true", help="the rows are in order")
    add("--date-format", metavar="FORMAT", help="of --step or --time, such as %%d/%%m/%%Y")
    add("--observation", **_LIST, metavar="COLUMNS", help="what the policies see")
    add("--action", default="action", metavar="COLUMN", help="the action taken")
    add("--reward", **_LIST, metavar="COLUMN" + "S" * several, help="what is summed")
    add("--outcome", **_LIST, metavar="COLUMN" + "S" * several, help="what counts once, at the end")
    add("--no-outcome", action="store_true", help="sum a reward that each episode repeats")
    add("--missing-reward", type=float, metavar="X", help="what an empty reward stands for")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--propensity",
        default="propensity",
        type=column_or_number,
        metavar="COLUMN|X",
        help="the probability of the action taken, or one number for all rows",
    )
    either("--log-propensity", metavar="COLUMN", help="its natural logarithm")
    either("--behavior", metavar="FILE", help="a table of the logging policy")
    either(
        "--behavior-counts",
        nargs="?",
        const=[],
        type=names,
        metavar="COLUMNS",
        help="estimate propensities by counting actions (default: by observation)",
    )
    add("--available", metavar="COLUMN", help="false where there was no choice (default: none)")
    add("--truncated", metavar="COLUMN", help="true where an episode was cut off (default: none)")
    add("--cluster", metavar="COLUMN", help="the independent unit (default: the episode)")
    add("--sample-weight", metavar="COLUMN", help="an episode's weight (default: none)")
    add("--memory", type=int, default=0, metavar="N", help="earlier steps that the policies see")


def _metrics(command: argparse.ArgumentParser) -> None:
    about = "REWARD is one of the --reward columns, and can be left out if there is only one."
    add = command.add_argument_group("metrics", about).add_argument
    add("--lower-is-better", **_LIST, metavar="REWARDS", help="these are costs")
    each: dict[str, Any] = {"action": "append", "default": []}
    add("--margin", **each, metavar="[REWARD=]X", help="a guard-rail: the loss that is tolerated")
    add("--per", **each, metavar="[REWARD=]COLUMN", help="divide by this sum; 1 counts the steps")


def _reading(command: argparse.ArgumentParser, prefix: str, what: str) -> None:
    about = "These are needed only for a file that can be read in two ways."
    add = command.add_argument_group(f"reading {what}", about).add_argument
    add(f"--{prefix}separator", type=_unescaped, metavar="CHAR", help="such as ';' or '\\t'")
    add(f"--{prefix}decimal-comma", action="store_true", default=None, help="numbers like 0,5")
    add(f"--{prefix}skip-lines", type=int, metavar="N", help="lines above the header")
    add(
        f"--{prefix}read-option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="any other keyword of polars' reader; the value is JSON or text",
    )


def _model(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a file in Cassandra's .pomdp format")
    add("--behavior", metavar="FILE", help="a table of the logging policy (default: uniform)")
    add("--horizon", type=int, required=True, metavar="N", help="steps in an episode")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def _simulating(command: argparse.ArgumentParser) -> None:
    _model(command)
    add = command.add_argument
    add("--episodes", type=int, required=True, metavar="N", help="how many to simulate")
    add("--states", action="store_true", help="add the hidden state as a column")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help=".csv, .tsv, .parquet, .ndjson or .arrow (default: print CSV)",
    )


def _covering(command: argparse.ArgumentParser) -> None:
    _model(command)
    add = command.add_argument
    add("--target", required=True, metavar="FILE", help="a table of the policy to evaluate")
    add("--discount", type=float, default=1.0, metavar="X", help="default: 1")
    add("--reward-shift", type=float, default=0.0, metavar="X", help="added to every reward")
    add("--method", choices=problem.METHODS, default="auto", help="list paths, or sample them")
    add("--samples", type=int, default=problem.SAMPLES, metavar="N", help="episodes to sample")
    add("--plot", metavar="FILE", help="also draw the coefficients by step: .svg, .png or .pdf")


def names(text: str) -> list[str]:
    """A list with commas, in which quotes protect a name that has one."""
    listed = next(csv.reader(text.splitlines(), skipinitialspace=True), [])
    return listed or [text]


_LIST: dict[str, Any] = {"action": "extend", "type": names}


def _tagged(kind: str, text: str) -> tuple[str, str]:
    return kind, text


def column_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _window(text: str) -> tuple[int, int]:
    history, _, future = text.partition(",")
    try:
        return int(history), int(future or history)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected N or HISTORY,FUTURE, not {text!r}") from None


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
