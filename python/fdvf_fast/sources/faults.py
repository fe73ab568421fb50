"""Wording of input errors, and turning polars' errors into them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from fdvf_fast.errors import InputError

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
COPIES = "fdvf_fast-copies-"
"""This starts the name of the folder that holds unpacked and rewritten files."""
RESHAPE = (
    "If a row is a whole episode, with a column for each visit, reshape the log to a row for each "
    'step, with pandas.wide_to_long or as in the manual\'s recipe "A row for each person".'
)


class LibraryError(InputError):
    """Another library failed. Its message seldom says which file it was reading."""


@contextmanager
def explained(
    doing: str, errors: tuple[type[BaseException], ...] = (*POLARS_ERRORS, OSError)
) -> Iterator[None]:
    """Reports a failure inside a library as bad input; `doing` completes "Could not"."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = str(error).strip().split("\n\n")[0].replace("\n", " ").rstrip(".")
        message = f"Could not {doing}: {cause:.400}."
        if isinstance(error, FileNotFoundError) and COPIES in cause:
            message += " A file was unpacked or rewritten under TMPDIR, which workers must see."
        raise LibraryError(message) from error


def shown(value: object) -> str:
    """Quotes a value from the user's data for a message."""
    if value is None:
        return "null"
    if isinstance(value, pl.Series):
        value = value.to_list()
    return f"{value!r:.80}" if isinstance(value, str | bytes) else f"{value!s:.200}"


def listed(values: Iterable[object], limit: int = 12) -> str:
    items = [shown(value) for value in values]
    return ", ".join(items[:limit] + ["..."] * (len(items) > limit))


def described(labels: pl.DataFrame, row: int) -> str:
    """Writes a row of labels for a message, as in `plan='free', usage=3`."""
    cells = labels.row(row, named=True)
    return ", ".join(f"{name}={shown(value)}" for name, value in cells.items())
