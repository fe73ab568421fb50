"""Numbers for each row of a sample, to which feature maps are fitted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Singles
from fdvf_fast.engine.design import FeatureKernel
from fdvf_fast.engine.study import Sample


class SampleRows:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.count, self.mass = sample, sample.rows, float(sample.mass.sum())
        self.step, self.episode = sample.places()
        self.weights = sample.shard.weights[self.episode]

    def made(self, maker: FeatureKernel) -> Singles:
        return engine.features(self.sample.view, maker.on(self.sample.shard))[0]

    def before(self, numbers: NDArray[Any], decay: float, ahead: bool = False) -> Singles:
        """Gives the fading sum over the steps before each row."""
        singles = np.ascontiguousarray(numbers, np.float32)
        return engine.faded(self.sample.view, singles, decay, ahead)

    def ahead(self, numbers: NDArray[Any], decay: float) -> Singles:
        """Gives the fading sum from each row's step on."""
        return self.before(numbers, decay, ahead=True)

    def means(self, numbers: Singles) -> Floats:
        """Gives the numbers' weighted mean at each step."""
        by_step = csr_array(
            (self.weights.astype(np.float32), np.arange(self.count), self.sample.starts)
        )
        return by_step @ numbers / self.sample.mass[:, None]

    def centred(self, numbers: Singles, means: Floats | None = None) -> Singles:
        """Takes off their mean at each step, and multiplies by the root of each row's weight."""
        means = self.means(numbers) if means is None else means
        gaps = np.repeat(means.astype(np.float32), self.sample.alive, axis=0)
        np.subtract(numbers, gaps, out=gaps)
        if self.sample.shard.weight is not None:
            gaps *= np.sqrt(self.weights[:, None], dtype=np.float32)
        return gaps

    def moments(self, left: Singles, right: Singles | None = None) -> Floats:
        """Gives the second moments of numbers that are centred already."""
        return (left.T @ (left if right is None else right)).astype(float) / self.mass
