"""Telling which of a policy's labels are which of the log's, however each spells them."""

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.faults import explained, listed
from fdvf_fast.sources.labels import intern
from fdvf_fast.sources.text import parse_numbers


def comparable(logged: pl.Series, given: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Casts the log's labels and a policy's to one type, where 1, 1.0, true and "001" are equal.

    Text is read as a number only against numbers, and only if that merges no labels.
    """
    if is_text(logged.dtype) and is_text(given.dtype):
        return logged.cast(pl.String), given.cast(pl.String)
    if logged.dtype == given.dtype and not logged.dtype.is_float():
        return logged, given
    if logged.dtype.is_integer() and given.dtype.is_integer():
        return logged.cast(pl.Int128), given.cast(pl.Int128)
    if not logged.count():
        return given.clear(len(logged)), given
    if not given.count():
        return logged, logged.clear(len(given))
    nested = logged.dtype.is_nested() or given.dtype.is_nested()
    if nested or (logged.dtype.is_temporal() and given.dtype.is_temporal()):
        # Strictly, since a label that became null would match the log's nulls.
        with explained(f"read the policy's column {given.name!r} as {logged.dtype}"):
            return logged, given.cast(logged.dtype)
    if isinstance(logged.dtype, pl.Datetime | pl.Time) and is_text(given.dtype):
        with explained(f"read the policy's column {given.name!r} as times"):
            return logged, given.cast(pl.String).str.strptime(logged.dtype)
    return _spelled(logged, "The log"), _spelled(given, "The policy")


def _spelled(labels: pl.Series, owner: str) -> pl.Series:
    """Turns labels into text that has one spelling for each number."""
    distinct = labels.unique().drop_nulls()
    if distinct.is_empty():
        return labels.cast(pl.String)
    # Through text, a 32-bit 0.1 is the 64-bit 0.1.
    text = distinct.cast(pl.String)
    numbers = parse_numbers(text)
    whole = numbers.cast(pl.Int128, strict=False)
    spelling = (
        text.cast(pl.Int128, strict=False)
        .cast(pl.String)
        .fill_null(whole.cast(pl.String).zip_with(whole == numbers, numbers.cast(pl.String)))
        .fill_null(text)
    )
    if spelling.n_unique() < len(spelling):
        same = text.filter(spelling == spelling.filter(spelling.is_duplicated())[0]).sort()
        raise InputError(
            f"{owner} has the labels {listed(same)} in column {labels.name!r}, which are one "
            "number, and they are compared with numbers. Give both as text, or both as numbers: "
            f'for a CSV file, read_options={{"schema_overrides": {{"{labels.name}": pl.String}}}} '
            "or pl.Float64."
        )
    return labels.replace_strict(distinct, spelling, default=None, return_dtype=pl.String)


def shared_codes(logged: pl.DataFrame, given: pl.DataFrame) -> tuple[Integers, Integers]:
    """Gives codes that are equal where rows of labels are. The policy's rows take the lowest."""
    pairs = [comparable(ours, theirs) for ours, theirs in zip(logged, given, strict=True)]
    columns = [pl.concat([theirs.alias(""), ours.alias("")]) for ours, theirs in pairs]
    codes = intern(columns, given.height + logged.height)[0].astype(np.int64)
    return codes[given.height :], codes[: given.height]


def composed(labels: pl.DataFrame) -> pl.DataFrame:
    """Writes each accented letter as one character, however the system that saved it spells it."""
    text = [column for column in labels if is_text(column.dtype)]
    return labels.with_columns(column.cast(pl.String).str.normalize("NFC") for column in text)


def action_codes(logged: pl.Series, given: pl.Series, *, whole_log: bool = True) -> Integers:
    """Gives the log's code for each action of a policy, or `len(logged)` for one never logged."""
    if is_text(logged.dtype) and is_text(given.dtype):
        logged, given = logged.cast(pl.String), given.cast(pl.String)
        if logged.str.normalize("NFC").n_unique() == len(logged):
            logged, given = logged.str.normalize("NFC"), given.str.normalize("NFC")
        _refuse_near_misses(logged.drop_nulls(), given.unique().drop_nulls(), whole_log)
    elif whole_log and is_text(logged.dtype) and given.dtype.is_numeric():
        names = logged.cast(pl.String).drop_nulls()
        if len(names) and given.count() and not parse_numbers(names).count():
            raise InputError(
                f"The actions in column {logged.name!r} are names, such as {names[0]!r}, and the "
                f"policy's are numbers, such as {given.max()!r}. Spell them alike."
            )
    ours, theirs = shared_codes(logged.to_frame(), given.to_frame())
    codes = np.full(len(logged) + len(given), len(logged))
    codes[ours] = np.arange(len(logged))
    return codes[theirs]


def _refuse_near_misses(logged: pl.Series, given: pl.Series, whole_log: bool) -> None:
    """Refuses actions that are spelled almost alike, which would silently get probability 0."""

    def loosely(labels: pl.Series) -> pl.Series:
        text = labels.str.normalize("NFKC").str.strip_chars().str.strip_chars_end(".\0")
        text = text.str.to_lowercase()
        return parse_numbers(text).cast(pl.String).fill_null(text)

    def alike(odd: pl.Series, others: pl.Series) -> tuple[str, str] | None:
        odd = odd.filter(~odd.is_in(others.implode()))
        near = odd.filter(loosely(odd).is_in(loosely(others).implode())) if len(odd) else odd
        if near.is_empty():
            return None
        return near[0], others.filter(loosely(others) == loosely(near)[0])[0]

    if found := alike(logged, given):
        raise InputError(
            f"The log has the action {found[0]!r}, and the policy has {found[1]!r}. Spell them "
            "alike or, if they are different actions, give the policy a probability for each."
        )
    if whole_log and (found := alike(given, logged)):
        raise InputError(
            f"The policy has the action {found[0]!r}, which the log never has, beside "
            f"{found[1]!r}. Spell them alike or, if it is another action, give it another name."
        )
