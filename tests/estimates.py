"""What tests ask of an estimate."""


def codes(estimate):
    return {notice.code for notice in estimate.warnings}


def covers(estimate, truth, stderr):
    """Whether the truth is within 3 standard errors, which are below `stderr`. Without that bound
    an infinite interval would pass."""
    return abs(estimate.value - truth) <= 3 * estimate.stderr < 3 * stderr


def misses(estimate, truth):
    return abs(estimate.value - truth) > 3 * estimate.stderr


def leader(estimate):
    return estimate.diagnostics.details["leading_rung"]


def rungs(estimate):
    """The rows of `auto`'s ladder, by name."""
    return {row["rung"]: row for row in estimate.diagnostics.ladder.iter_rows(named=True)}
