"""The third pass: every episode's influence on every estimate, and one covariance over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Integers, ratio_or
from fdvf_fast.engine.study import Scope, Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.store.store import merged

# So many episodes' influences are held at a time: more if they are short, and fewer with many
# columns, which should stay in the cache.
_BATCH, _USUAL_COLUMNS = 1 << 14, 64
MOST_CLUSTERS = 1 << 16
"""More clusters share this many buckets. That keeps the standard error right to about 0.3%."""


class Columns(NamedTuple):
    """Arrays [columns, episodes]. To first order, an estimate errs as a column's mean does."""

    estimates: Floats
    tests: Floats | None = None
    """Columns of which only the mean and its error are wanted."""
    readings: Any = None


@dataclass(frozen=True, eq=False)
class Influence:
    """`kernel(view, (first, end))` gives the columns of a shard's episodes."""

    kernel: Callable[[View, tuple[int, int]], Columns]
    centre: Floats
    """Each joint column's mean is near this."""
    tests: int = 0
    against: Integers | None = None
    """For each joint column, the one that it will be compared with."""


@dataclass(frozen=True, eq=False)
class JointCovariance:
    """The means of some columns, and the covariance of those means.

    A contrast is a weight for each joint column. Exploded influences give infinite or NaN
    entries, in their rows and columns only.
    """

    mean: Floats
    covariance: Floats
    freedom: Floats
    """The degrees of freedom of each variance: few if a few episodes make most of it."""
    gap_freedom: Floats
    """These are the same for each column less the one that it is compared with."""
    units: int
    places: dict[Influence, Integers] = field(repr=False)
    tests: dict[Influence, tuple[Floats, Floats]] = field(repr=False)
    """The means of an influence's tests, and their standard errors."""
    readings: dict[Influence, Any] = field(repr=False)

    @staticmethod
    def empty(units: int) -> "JointCovariance":
        none = np.zeros(0)
        return JointCovariance(none, np.zeros((0, 0)), none, none, units, {}, {}, {})

    def contrast(self, influence: Influence, column: int) -> Floats:
        return (np.arange(len(self.mean)) == self.places[influence][column]).astype(float)

    def mean_of(self, contrast: Floats) -> float:
        return float(contrast[contrast != 0] @ self.mean[contrast != 0])

    def covariance_of(self, contrasts: Floats) -> Floats:
        """Gives the covariance of the estimates that the rows of `contrasts` stand for."""
        used = np.flatnonzero(contrasts.any(0))
        contrasts, covariance = contrasts[:, used], self.covariance[np.ix_(used, used)]
        sound = np.isfinite(covariance.diagonal())
        with np.errstate(over="ignore", invalid="ignore"):
            found = contrasts[:, sound] @ covariance[np.ix_(sound, sound)] @ contrasts[:, sound].T
        spoilt = np.count_nonzero(contrasts[:, ~sound], axis=1) > 0
        return np.where(spoilt | spoilt[:, None], np.nan, found)

    def stderr(self, contrast: Floats) -> float:
        return float(np.sqrt(np.maximum(self.covariance_of(contrast[None]).item(), 0)))

    def freedom_of(self, contrast: Floats, *, gaps: bool = False) -> float:
        """Gives an estimate's degrees of freedom. Each column counts by its part in the error."""
        used = np.flatnonzero(contrast)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = np.abs(contrast[used]) * np.sqrt(self.covariance.diagonal()[used])
        freedom = (self.gap_freedom if gaps else self.freedom)[used]
        if not 0 < parts.sum() < np.inf:
            return float(freedom.min(initial=max(self.units - 1, 1)))
        return float(1 / np.average(1 / freedom, weights=parts))


def _powers(
    parts: Sequence[Floats], centre: Floats, weights: Floats, against: Integers
) -> tuple[Floats, ...]:
    """Sums d = w·(column − centre) over units of weight w. Gives Σw and Σw²; for each column Σd,
    Σw·d, Σd², Σd⁴, and the last two of it less the one it is against; and the joint Σd·dᵀ."""
    parts = [np.ascontiguousarray(part, float) for part in parts]
    gaps, sums = engine.column_powers(parts, centre.tolist(), weights, against.tolist())
    return np.array([weights.sum(), weights @ weights]), sums.T, gaps @ gaps.T


def joint_covariance(
    study: Study, influences: Sequence[Influence], scopes: Mapping[Influence, Scope] = {}
) -> Task[JointCovariance]:
    """`scopes` has those of any influences that come from other studies of the same episodes."""
    influences = list(dict.fromkeys(influences))
    if not influences:
        return JointCovariance.empty(study.step_counts.units)
    sizes = np.array([len(part.centre) for part in influences], np.int64)
    places = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
    pairs = list(zip(influences, places, strict=True))
    bases = [place if part.against is None else place[part.against] for part, place in pairs]
    against = np.concatenate(bases)
    tests = [part.tests for part in influences]
    centre = np.concatenate([*(part.centre for part in influences), np.zeros(sum(tests))])
    centre = np.where(np.isfinite(centre), centre, 0.0)
    clusters = study.step_counts.clusters
    if clusters is not None and len(clusters) > MOST_CLUSTERS:
        clusters = np.arange(MOST_CLUSTERS, dtype=np.uint64) * 2**48 + (2**48 - 1)
    kernels = [(part.kernel, scopes.get(part, study.scope)) for part in influences]
    found, readings = yield from study.sum(_add_influences, kernels, centre, against, clusters)
    with np.errstate(all="ignore"):
        units = study.episodes
        if clusters is not None:
            units, means = int(np.count_nonzero(found[-1])), ratio_or(found[:-1], found[-1], 0.0)
            found = _powers([means], 0 * centre, found[-1], against)
        (mass, mass_squares), (total, weighted, squares, fourth, *apart), products = found
        # With u = d − w·shift, the covariance of the means is Σu·uᵀ over (Σw)².
        shift, estimates = total / mass, len(against)
        pull, scale = weighted - shift * mass_squares / 2, np.divide(units, units - 1.0) / mass**2
        moved = np.outer(shift[:estimates], pull[:estimates])
        covariance = (products - moved - moved.T) * scale
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        errors = np.sqrt(np.maximum(squares - 2 * shift * pull, 0) * scale)[estimates:]
        freedom = _freedom(squares, fourth, units)[:estimates]
        gap_freedom = _freedom(apart[0], apart[1], units)[:estimates]
        gap_freedom = np.where(against == np.arange(estimates), freedom, gap_freedom)
    edges = np.cumsum(tests)[:-1]
    by_test = zip(np.split(shift[estimates:], edges), np.split(errors, edges), strict=True)
    return JointCovariance(
        (centre + shift)[:estimates],
        covariance,
        freedom,
        gap_freedom,
        units,
        dict(pairs),
        dict(zip(influences, by_test, strict=True)),
        dict(zip(influences, readings, strict=True)),
    )


def _freedom(squares: Floats, fourth: Floats, units: int) -> Floats:
    """Satterthwaite: a variance estimated from n terms of kurtosis k has 2n/(k − 1) of them."""
    return np.fmin(2 / np.maximum(fourth / squares**2 - 1 / units, 1e-300), max(units - 1, 1))


def _add_influences(
    view: View,
    kernels: Sequence[tuple[Callable[[View, tuple[int, int]], Columns], Scope]],
    centre: Floats,
    against: Integers,
    clusters: NDArray[np.uint64] | None,
) -> tuple[Any, tuple[Any, ...]]:
    """The powers or, with clusters, each one's Σd and Σw; and the readings."""
    shard, size = view.shard, _BATCH * max(4 // view.scope.steps, 1)
    size //= min(len(centre) // _USUAL_COLUMNS + 1, 8)
    views, all_weights = [scope.steps_of(shard) for _, scope in kernels], shard.weights

    def batch(first: int) -> tuple[Any, tuple[Any, ...]]:
        members = slice(first, min(first + size, shard.episodes))
        pairs = zip(kernels, views, strict=True)
        found = [kernel(seen, (members.start, members.stop)) for (kernel, _), seen in pairs]
        parts = [part.estimates for part in found]
        parts += [part.tests for part in found if part.tests is not None]
        weights, readings = all_weights[members], tuple(part.readings for part in found)
        if clusters is None or shard.cluster_hash is None:
            return _powers(parts, centre, weights, against), readings
        unit = clusters.searchsorted(shard.cluster_hash[members])
        rows = *(np.concatenate(parts) - centre[:, None]) * weights, weights
        return np.array([np.bincount(unit, row, len(clusters)) for row in rows]), readings

    with np.errstate(all="ignore"):
        return merged(map(batch, range(0, shard.episodes, size)))
