"""A metric that is a ratio of two expected sums, by the delta method."""

from dataclasses import replace

import numpy as np

from fdvf_fast.answers.checked import Checked
from fdvf_fast.findings import Kind, kinds
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit

CLEAR_OF_ZERO = 4.0
"""In standard errors: nearer 0, a denominator makes the ratio's error far from normal."""


def ratio(above: Checked, below: Checked) -> Checked:
    joint = above.joint

    def quotient(top: Fit, bottom: Fit, rate: float, size: Fit) -> Fit:
        """(top − rate·bottom) / size, with its error to first order in those two."""
        # A denominator may well be the same in every episode.
        findings = [*top.findings, *(f for f in bottom.findings if f.kind is not Kind.NO_VARIATION)]
        if not abs(size.value) > CLEAR_OF_ZERO * size.stderr(joint) and size.contrast is not None:
            findings.append(Kind.SMALL_DENOMINATOR())
        unit = 1 / size.value if size.value else np.nan
        contrast = (
            None
            if top.contrast is None or bottom.contrast is None or np.isnan(unit * rate)
            else (top.contrast - rate * bottom.contrast) * unit
        )
        details = {name: reading for name, reading in top.details.items() if name != "ladder"}
        leeway = (top - bottom * rate) * unit
        # The two sums' biases cancel only as far as their gains do.
        parts = np.nan_to_num(
            [(fit.value - fit.origin) * (1 - 1 / fit.ratio) for fit in (top, bottom * rate)]
        )
        common = float(np.abs(parts).min() * abs(unit) / 2) * bool(parts.prod() > 0)
        return replace(
            top,
            bounds=(-np.inf, np.inf),
            value=leeway.value,
            contrast=contrast,
            findings=findings,
            bias=leeway.bias,
            ratio=leeway.ratio,
            origin=leeway.origin,
            slack=(leeway.slack[0] + common, leeway.slack[1] + common),
            details=details,
        )

    def value(top: Fit, bottom: Fit) -> Fit:
        rate = top.value / bottom.value if bottom.value else np.nan
        fit = quotient(top, bottom, rate, bottom)
        return replace(fit, value=rate, origin=fit.origin + rate)

    values = {target: value(top, below.values[target]) for target, top in above.values.items()}

    def gain(target: Target) -> Fit:
        top, bottom, start = above.gains[target], below.gains[target], values[LOGGING_POLICY]
        if top.exact and bottom.exact:
            return top
        size = below.values[LOGGING_POLICY] + bottom
        fit = quotient(top, bottom, start.value, size)
        if Kind.SMALL_DENOMINATOR in kinds(start.findings) - kinds(fit.findings):
            fit = replace(fit, findings=[*fit.findings, Kind.SMALL_DENOMINATOR()])
        if fit.contrast is None or start.contrast is None or size.contrast is None:
            return replace(fit, contrast=None)
        return replace(
            fit,
            contrast=fit.contrast
            - (bottom.value * start.contrast + fit.value * size.contrast) / size.value,
        )

    return Checked(values, {target: gain(target) for target in above.gains}, joint)
