"""Every constant by which `auto` decides, with its reason."""

from typing import NamedTuple

# Which rungs are fitted

CHEAP_SAFETY = 1.3
"""The top rung assumes nothing, so it is taken outright if at most this much noisier than `fqe`."""
SETTLING_ROWS = 250_000
"""The sample on which that is first tried, so that the rungs between can be skipped."""
ROUNDING = 1e-10
"""Values that differ by less than this share are the same."""
FEW_EPISODES = 500
"""With fewer, a fit at each step is too noisy, and steps are pooled if they are many."""
LONG_EPISODES = 15
"""Shorter episodes leave too few rows with a whole future window to pool."""
MOST_STRAYS = 2
"""So few episodes, going on past the others, cannot show what makes one last."""
EPISODES_PER_LAG_FEATURE = 20
"""With fewer, lag windows identify nothing."""
MOST_SUM_BYTES = 1 << 28
"""A rung whose sums are larger drops its table of cells or, failing that, is left out."""

# When a rung is doubted or set aside

RESIDUAL_TEST_LIMIT = 3.0
"""In standard errors: a doubt only makes a rung easier to overrule, so it needs less than a
warning."""
LEAST_EFFECTIVE_EPISODES = 200
"""With fewer, the standard error of a weighted rung is too uncertain to check another by."""
LEAST_FREEDOM = 8
"""The same for the degrees of freedom of any rung's variance."""
LEAST_MEAN_WEIGHT = 0.5
"""Weights that average less lack most of the episodes that matter, however small their error, so a
model must stand in for those."""

# How rungs are blended


class Style(NamedTuple):
    trusted_gap: float
    """The gap, in paired standard errors, at which a rung keeps half its weight: rare by chance."""
    sharpness: int
    """The weight falls as this power of the gap, so that an estimate never jumps."""
    missed_by_check: float
    """The bias allowed for in a trusted rung, as a share of the check's standard error."""
    missed_at_most: float
    """Its cap, as a multiple of the rung's own: a very noisy check must not undo a sharp rung."""
    gap_left: float
    """The share of a real gap by which the noisier rung is taken to be biased as well."""


MODELS = Style(3.0, 6, 0.6, 1.1, 0.3)
DIRECT = Style(3.3, 10, 1.0, 0.55, 0.0)
"""Its rungs are biased in proportion to the gain, which is allowed for below."""
DOUBTED_GAP = 1.5
"""In place of `trusted_gap`, for a rung against which there is other evidence."""
APPROXIMATE_SHARE = 0.5
"""The most that a rung keeps against another on the same approximate features. Each has a bias that
is too small to see, and about as large as the other's extra noise, so their mean beats either."""
APPROXIMATE_BIAS = 0.04
"""What they all miss, however large the log: this share of the gain, times the standard deviation
of the weights, which says how far the target's states lie from the log's."""

# The direct estimates of the gain. The figures were set on `DEVELOPMENT` in benches/.

TREND_LIMIT = 3.0
"""In standard errors: a drift in the rewards from which effects may be building up."""
THIRD_ORDER = 0.3
"""What the expansion is taken to leave out, as a share of its second-order term."""
SURE_GAIN = 2.0
"""In standard errors. Bias is allowed for in proportion to the gain beyond this much noise."""
LEAST_BIAS_SHARE = 0.45
"""That proportion. It is just too small to take away a verdict."""
BIAS_PER_DISTANCE = 1.2
"""For a target that changes over a third of the decisions, it grows with their share."""
PLANNING_MARGIN = 1.1
"""On the errors by which a log is planned, since another log will now and then take a noisier
rung."""

# The choice between the two ladders

CONFLICT = 2.5
"""In paired standard errors. Half of any further gap is added to the direct estimate's
allowance."""
POOLED_CONFLICT = 0.3
"""And this share to a pooled model's, whose rungs learn from the same few episodes."""
MODELS_AHEAD = 0.55
"""For a gain, the models take half the weight when their error is this share of the direct one's.
Choosing merely the narrower would favour whichever chance had flattered."""
UNDERSTATED = 3.0
"""How many times its standard error an estimate that failed its checks is taken to be off."""
CENTRE_SHARPNESS = 4
"""Its share in the value falls as this power of that error."""
CHOICE_SHARPNESS = 8
LEAST_SHARE = 0.01
"""A smaller share of the direct estimate is none."""
