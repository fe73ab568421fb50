"""Passes: mapping a function over shards, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fdvf_fast.store.shard import Shard

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Scratch:
    """A shard's working arrays, kept from one pass to the next.

    A pass must not hold on to an array after it returns: the store may move it.
    """

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}

    def create(
        self, key: str, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64
    ) -> NDArray[Any]:
        """A new array of zeros, to be written in this pass."""
        self._arrays[key] = np.zeros(shape, dtype)
        return self._arrays[key]

    def read(self, key: str) -> NDArray[Any]:
        return self._arrays[key]

    def write(self, key: str) -> NDArray[Any]:
        """An existing array, to be changed in place."""
        return self._arrays[key]

    def drop(self, prefix: str) -> None:
        for key in [key for key in self._arrays if key.startswith(prefix)]:
            del self._arrays[key]


class Store(ABC):
    """Shards with their scratch space.

    A pass is a module-level function of (shard, scratch, *arguments). Its arguments and result
    must pickle, and it must depend on nothing else, so that a cluster can run it again.
    """

    @abstractmethod
    def map(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Result]:
        """Each shard's result, in shard order. Consume it fully before the next pass."""

    def run(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], object],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """A pass that only changes the scratch space."""
        for _ in self.map(function, *args, **kwargs):
            pass

    def sum(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Adds fresh arrays, numbers, or lists of them, in shard order, so sums never vary."""
        return add_up(self.map(function, *args, **kwargs))

    def drop(self, prefix: str) -> None:
        self.run(_drop, prefix)


def add_up(results: Iterator[Result]) -> Result:
    total = next(results)
    for result in results:
        total = _add(total, result)
    return total


def _add(total: Any, part: Any) -> Any:
    if isinstance(total, list | tuple):
        return type(total)(_add(left, right) for left, right in zip(total, part, strict=True))
    total += part
    return total


def _drop(shard: Shard, scratch: Scratch, prefix: str) -> None:
    scratch.drop(prefix)
