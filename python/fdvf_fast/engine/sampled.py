"""Numbers for each row of a sample, to which feature maps are fitted."""

from functools import cached_property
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
        self.sample, self.count = sample, sample.rows
        self.step, self.episode = sample.places()
        weight = sample.shard.weight
        self.weight = None if weight is None else weight[self.episode, None].astype(np.float32)

    @cached_property
    def mass(self) -> float:
        return float(self.sample.mass.sum())

    def made(self, maker: FeatureKernel) -> Singles:
        return engine.features(self.sample.view, maker.on(self.sample.shard))[0]

    def before(self, numbers: NDArray[Any], decay: float) -> Singles:
        """The fading sum over the steps before each row."""
        return engine.faded(
            self.sample.view, np.ascontiguousarray(numbers, np.float32), decay, False
        )

    def ahead(self, numbers: NDArray[Any], decay: float) -> Singles:
        """The same from the row's own step on."""
        return engine.faded(
            self.sample.view, np.ascontiguousarray(numbers, np.float32), decay, True
        )

    def means(self, numbers: Singles) -> Floats:
        """At each step."""
        weights = np.ones(self.count, np.float32) if self.weight is None else self.weight[:, 0]
        by_step = csr_array((weights, np.arange(self.count), self.sample.starts))
        return by_step @ numbers / self.sample.mass[:, None]

    def centred(self, numbers: Singles, means: Floats | None = None) -> Singles:
        """Less their mean at each step, and times the root of each row's weight."""
        means = self.means(numbers) if means is None else means
        gaps = np.repeat(means.astype(np.float32), self.sample.alive, axis=0)
        np.subtract(numbers, gaps, out=gaps)
        return gaps if self.weight is None else np.multiply(gaps, np.sqrt(self.weight), out=gaps)

    def moments(self, left: Singles, right: Singles | None = None) -> Floats:
        """Of centred numbers."""
        return (left.T @ (left if right is None else right)).astype(float) / self.mass
