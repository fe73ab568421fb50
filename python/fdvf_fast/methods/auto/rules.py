"""Every constant by which `auto` decides, with its reason."""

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

# How rungs are blended

TRUSTED_GAP = 3.0
"""The gap, in paired standard errors, at which a rung keeps half its weight: rare by chance."""
DOUBTED_GAP = 1.5
"""The same for a rung against which there is other evidence."""
SHARPNESS = 6
"""The weight falls as this power of the gap, so that an estimate never jumps."""
MISSED_BY_CHECK = 0.6
"""The bias allowed for in a trusted rung, as a share of the check's standard error."""
MISSED_IF_TRUSTED = 1.1
"""Its cap, as a multiple of the rung's own: a very noisy check must not undo a sharp rung."""
GAP_LEFT = 0.3
"""The share of a real gap by which the noisier rung is taken to be biased as well."""
