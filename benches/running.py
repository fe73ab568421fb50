"""Running a benchmark's cases side by side, and printing its tables."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import polars as pl

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_module(name: str) -> ModuleType:
    """From the reference cases beside the checkout."""
    if not (SHARED / "cases").is_dir():
        raise SystemExit(f"This needs the reference cases in {SHARED}.")
    sys.path.append(str(SHARED / "cases"))
    return import_module(name)


def gathered(run: Callable[[Any], list[dict[str, Any]]], jobs: Iterable[Any]) -> pl.DataFrame:
    """The rows of all jobs, with one thread to each."""
    threads = "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"
    os.environ.update(dict.fromkeys(threads, "1"), FDVF_FAST_MEMORY_MB="2000")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return pl.DataFrame(
            [row for rows in pool.map(run, jobs) for row in rows], infer_schema_length=None
        )


def show(*tables: pl.DataFrame) -> None:
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=250,
        fmt_str_lengths=60,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        for table in tables:
            print(table.with_columns(pl.col(pl.Float64).round_sig_figs(3)), end="\n\n", flush=True)
