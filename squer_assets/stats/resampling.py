"""The one resampler. A *unit* is what is drawn whole: a case with its samples, or a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Totals = Callable[[Floats], Floats]  # a total for each row of weights

RESAMPLES = 1_000
_BLOCK = 2_000_000  # weights held at a time
_KEPT = 10_000  # up to this many units, the next metric gets the same matrix without a new draw


@dataclass(frozen=True)
class Design:
    """For each value: its unit, numbered from 0 without gaps, and its weight."""

    units: Ints
    weights: Floats

    @classmethod
    def of(cls, groups: Ints, weights: Floats | None = None) -> "Design":
        is_simple = bool((np.diff(groups) > 0).all())
        units = np.arange(len(groups)) if is_simple else np.unique(groups, return_inverse=True)[1]
        return cls(units, np.ones(len(groups)) if weights is None else weights / weights.mean())

    @property
    def count(self) -> int:
        return int(self.units.max()) + 1

    @property
    def is_plain(self) -> bool:
        """Whether the values are independent and count alike."""
        return self.count == len(self.units) and bool(np.ptp(self.weights) == 0)

    def sums(self, values: Floats | float = 1) -> Floats:
        return np.bincount(self.units, self.weights * values).astype(float)


def _blocks(width: int) -> Iterator[int]:
    step = max(1, _BLOCK // width)
    return (min(step, RESAMPLES - start) for start in range(0, RESAMPLES, step))


def _draw(units: int) -> Iterator[Floats]:
    generator = np.random.default_rng(0)
    for rows in _blocks(units):
        counts = np.empty((rows, units))
        for row, drawn in enumerate(generator.integers(units, size=(rows, units))):
            counts[row] = np.bincount(drawn, minlength=units)
        yield counts


@lru_cache(maxsize=2)
def _kept(units: int) -> list[Floats]:
    return list(_draw(units))


def resamples(units: int) -> Iterator[Floats]:
    """Blocks of seeded resamples: a row each, saying how often it drew each unit."""
    return iter(_kept(units)) if units <= _KEPT else _draw(units)


def resampled_totals(totals: Totals, design: Design) -> Floats:
    """The total in each resample where it is defined."""
    step = max(1, _BLOCK // len(design.units))
    found = np.concatenate(
        [
            totals(block[start : start + step].take(design.units, axis=1) * design.weights)
            for block in resamples(design.count)
            for start in range(0, len(block), step)
        ]
    )
    return np.asarray(found[np.isfinite(found)])


def swaps(design: Design) -> Iterator[NDArray[np.bool_]]:
    """Blocks of seeded coin flips, one for each unit, spread over its values."""
    generator = np.random.default_rng(0)
    for rows in _blocks(len(design.units)):
        yield generator.integers(2, size=(rows, design.count), dtype=bool).take(
            design.units, axis=1
        )
