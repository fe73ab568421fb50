"""The report's section on estimated propensities: overlap, balance, and who follows a policy."""

from collections.abc import Sequence

import polars as pl

from fdvf_fast.results.record import Record
from fdvf_fast.results.unlogged import LARGE_RATIO
from fdvf_fast.results.words.markup import Content, tag
from fdvf_fast.results.words.table import Table

_PARTS = {
    "overlap": (
        "Overlap",
        "A decision's weight is its chance under the policy over its propensity. The weights "
        "should average 1. The smaller the effective share, the fewer decisions carry the answer.",
    ),
    "balance": (
        "Balance",
        "How far the decisions that follow the policy are from all decisions, in standard "
        "deviations, for the least balanced columns. Under 0.1 after weighting is good.",
    ),
    "following": (
        "Who follows each policy",
        "About so many episodes did as the policy would have for their first so many steps. Past "
        "that, the answer joins pieces of different episodes.",
    ),
}
_TITLES = {
    "mean": "mean weight",
    "largest": "largest weight",
    "effective_share": "effective share",
    "share_in_large": f"share of weights over {LARGE_RATIO}",
    "before": "before weighting",
    "after": "after weighting",
}


def section(estimates: Sequence[Record]) -> Content:
    """`estimates` has one for each policy. Those with logged propensities have nothing to show."""
    shown, parts = [e for e in estimates if "overlap" in e.diagnostics.details], []
    for key, (title, note) in _PARTS.items() if shown else ():
        terms = shown[0].log.terms
        rows = [{"policy": e.policy} | row for e in shown for row in e.diagnostics.details[key]]
        frame = pl.DataFrame(rows, infer_schema_length=None)
        if key == "following":
            frame = frame.pivot("steps", index="policy", values="episodes")
        table = Table.of(frame.rename(_TITLES, strict=False), "{:.2f}").html()
        parts.append([tag("h2", title), tag("p.quiet", terms(note)), table])
    return [tag("section", part) for part in parts]
