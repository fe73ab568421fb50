"""The checks of a log hold however its features are combined."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from clinic import FORMS, Clinic, col

import fdvf_fast as ff


def combinations():
    """Each form on labels and on columns, with opposite draws of the other features."""
    random = np.random.default_rng(18)
    for form in FORMS:
        flags = random.random(4) < 0.5
        for columns, drawn in (False, flags), (True, ~flags):
            yield Clinic(int(random.integers(1000)), columns, form, *drawn.tolist())


@pytest.fixture(params=list(combinations()), ids=lambda case: f"{case.form}-{case.seed}")
def clinic(request):
    return request.param


def test_what_does_not_matter_changes_no_check(clinic):
    plain = clinic.judged()
    assert plain["verdict"] == "better"
    assert abs(plain["difference"] - clinic.gain) < 3.5 * plain["stderr"]

    names = ("wait", "treat")
    renamed = clinic.rows.with_columns(col("action").replace_strict([0, 1], names))
    relabelled = clinic.judged(clinic.logs("noise", rows=renamed), clinic.policy(names))
    assert (relabelled["verdict"], relabelled["codes"]) == ("better", plain["codes"])

    rivals = {
        "leaky": ff.Policy(action=col("bill")),
        "other": ff.Policy(action=(col("pulse") > 0).cast(pl.Int64)),
        "never": ff.Policy(action=pl.lit(0)),
    }
    listed = clinic.judged(**rivals)
    assert (listed["verdict"], listed["codes"]) == ("better", plain["codes"])
    assert abs(listed["difference"] - plain["difference"]) < plain["stderr"] / 5


def test_a_column_that_the_action_sets_is_named(clinic):
    found = clinic.judged(clinic.logs("bill"))
    assert found["verdict"] == "no verdict" and "propensity_mismatch" in found["codes"]
    assert "bill" in found["said"]


def test_a_barred_action_is_caught(clinic):
    found = replace(clinic, barred=True).judged()
    assert found["verdict"] == "no verdict" and "no_overlap" in found["codes"]
