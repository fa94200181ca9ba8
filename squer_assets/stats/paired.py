"""Paired differences: their intervals, their tests, and the cases that would settle them.

Each test asks how often a difference so large would arise if, in each unit, a coin decided which
model's answers were which.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squer_assets.stats.intervals import Bounds, Z, percentile_interval, studentised
from squer_assets.stats.resampling import RESAMPLES, Design, Floats, Totals, resampled_totals, swaps

Interval = tuple[float, float] | tuple[None, None]
EXACT_UP_TO = 200  # units that differ
POWER = 0.8


class Test(NamedTuple):
    p: float  # two-sided
    variance: float  # of the difference, times the number of cases
    differing: int  # units


def mean_test(differences: Floats, design: Design) -> Test:
    """The exact sign-flip test, which for pass/fail is McNemar's; on many units, the t-test."""
    from scipy import special

    sums, sizes = design.sums(differences), design.sums()
    spread = ((sums - sums.sum() / sizes.sum() * sizes) ** 2).sum()
    variance = float(spread / sizes.sum() ** 2 * len(differences))
    moved = sums[np.abs(sums) > 1e-12]
    count, sizes = len(moved), np.abs(moved)
    if not count:
        return Test(1.0, 0.0, 0)
    if np.ptp(sizes) <= 1e-9 * sizes.max():
        p = 2 * special.bdtr(min((moved > 0).sum(), (moved < 0).sum()), count, 0.5)
    elif count <= EXACT_UP_TO:
        steps = np.maximum(np.round(sizes / sizes.sum() * 20_000), 1).astype(int)
        tail = min(steps[moved > 0].sum(), steps[moved < 0].sum())
        chances = np.append(1.0, np.zeros(tail))  # of each sum of the flipped units, up to `tail`
        for step in steps.tolist():
            chances[step:] += chances[: max(len(chances) - step, 0)].copy()
        p = 2 * chances.sum() / 2.0**count
    else:
        t = sums.mean() / (sums.std(ddof=1) / math.sqrt(len(sums)))
        p = 2 * special.stdtr(len(sums) - 1, -abs(t))
    return Test(min(float(p), 1), variance, count)


def mean_interval(differences: Floats, design: Design, bounds: Bounds) -> Interval:
    span = bounds[1] - bounds[0] if bounds else None
    is_pass_fail = design.is_plain and span == 1 and np.isin(differences, (-1, 0, 1)).all()
    found = (
        None if is_pass_fail else studentised(differences, design, (span and (-span, span)) or None)
    )
    if found and found.low is not None and found.high is not None:
        return found.low, found.high
    if not span:
        return None, None
    # Add the worst unit in each direction. For pass/fail this is Bonett and Price's interval.
    sizes = design.sums()
    sums = np.append(design.sums(differences), np.array([-span, span]) * sizes.mean())
    sizes = np.append(sizes, [sizes.mean()] * 2)
    centre = sums.sum() / sizes.sum()
    reach = Z * np.sqrt(((sums - centre * sizes) ** 2).sum()) / sizes.sum()
    return float(max(centre - reach, -span)), float(min(centre + reach, span))


def aggregate_test(totals: Totals, is_new: NDArray[np.bool_], design: Design, cases: int) -> Test:
    """`totals` covers both models' answers, and `is_new` says which are whose."""

    def difference(sides: NDArray[np.bool_]) -> Floats:
        return totals(sides * design.weights) - totals(~sides * design.weights)

    seen = abs(difference(is_new[None])[0])
    flipped = np.concatenate([difference(is_new ^ flips) for flips in swaps(design)])
    flipped = np.abs(flipped[np.isfinite(flipped)])
    if not flipped.any():
        return Test(1.0, 0.0, 0)
    beyond, variance = int((flipped >= seen - 1e-12).sum()), float(np.mean(flipped**2))
    p = (beyond + 1) / (len(flipped) + 1)
    if beyond < 10 and len(flipped) == RESAMPLES:  # past what the flips resolve: a normal tail
        p = max(math.erfc(seen / math.sqrt(2 * variance)), beyond / RESAMPLES)
    return Test(p, variance * cases, design.count)


def aggregate_interval(
    delta: float, totals: Totals, is_new: NDArray[np.bool_], design: Design, bounds: Bounds
) -> Interval:
    found = resampled_totals(lambda drawn: totals(drawn * is_new) - totals(drawn * ~is_new), design)
    if len(found) > 1 and np.ptp(found) > 1e-12:
        return percentile_interval(delta, found, design.count)
    return mean_interval(np.full(design.count, delta), Design.of(np.arange(design.count)), bounds)


def cases_needed(variance: float, effect: float, alpha: float) -> int | None:
    """The cases with which a true difference of `effect` would be found four times in five."""
    from scipy.special import ndtri

    if abs(effect) < 1e-9 or alpha <= 0:
        return None
    return math.ceil(float(ndtri(1 - alpha / 2) + ndtri(POWER)) ** 2 * variance / effect**2)
