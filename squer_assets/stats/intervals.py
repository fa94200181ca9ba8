"""A total and its 95% interval. All answers to one case are resampled together."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

Z = 1.959963984540054
RESAMPLES = 1_000
LARGE = 5_000  # from this many cases on, a mean is as good as normal
_BLOCK = 2_000_000  # weights held at a time


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    method: str


def wilson(share: float, n: int) -> tuple[float, float]:
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * (share * (1 - share) / n + Z**2 / (4 * n**2)) ** 0.5 / (1 + Z**2 / n)
    return (0.0 if share == 0 else centre - reach), (1.0 if share == 1 else centre + reach)


def resample_weights(n: int) -> Iterator[Floats]:
    """Blocks of seeded resamples: a row each, saying how often it drew each of `n` cases."""
    generator = np.random.default_rng(0)
    step = max(1, _BLOCK // n)
    for start in range(0, RESAMPLES, step):
        rows = min(step, RESAMPLES - start)
        draws = generator.integers(n, size=(rows, n)) + np.arange(rows)[:, None] * n
        yield np.bincount(draws.ravel(), minlength=rows * n).reshape(rows, n).astype(float)


def mean_estimate(values: Floats, cases: Ints, bounds: tuple[float, float] | None) -> Estimate:
    """`cases` numbers each value's case from 0, without gaps."""
    totals, sizes = np.bincount(cases, values), np.bincount(cases).astype(float)
    n, mean = len(totals), float(values.mean())
    if bounds in (None, (0, 1)) and np.isin(values, (0, 1)).all():
        if n == len(values):
            return Estimate(mean, *wilson(mean, n), "wilson")
        bounds = (0, 1)
    residuals = totals - mean * sizes
    error = float(np.sqrt((residuals**2).sum()) / sizes.sum())
    low = high = np.nan
    method = "normal" if n >= LARGE else "bootstrap_t"
    if error > 1e-12 * abs(mean) and n >= LARGE:
        low, high = mean - Z * error, mean + Z * error
    elif error > 1e-12 * abs(mean):
        upper, lower = _t_quantiles(residuals, sizes)
        low, high = mean - upper * error, mean - lower * error
    if bounds:
        # No variable within bounds spreads more than pass/fail does, so Wilson's interval is a
        # safe stand-in where the bootstrap has too few distinct values to work on.
        floor, span = bounds[0], bounds[1] - bounds[0]
        least, most = (
            floor + span * end for end in wilson(min(max((mean - floor) / span, 0), 1), n)
        )
        if not np.isfinite([low, high]).all():
            return Estimate(mean, least, most, "wilson")
        return Estimate(mean, max(low, bounds[0]), min(high, bounds[1]), method)
    if not np.isfinite([low, high]).all():
        return Estimate(mean, None, None, "too few distinct values")
    return Estimate(mean, low, high, method)


def _t_quantiles(residuals: Floats, sizes: Floats) -> tuple[float, float]:
    """The 97.5% and 2.5% points of the studentised mean over resamples."""
    moments = np.column_stack([residuals, sizes, residuals**2, residuals * sizes, sizes**2])
    r, s, rr, rs, ss = np.vstack([w @ moments for w in resample_weights(len(sizes))]).T
    spread = rr - 2 * (r / s) * rs + (r / s) ** 2 * ss
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(spread > 1e-9 * rr, r / np.sqrt(spread), np.copysign(np.inf, r))
    upper, lower = np.quantile(t, [0.975, 0.025], method="nearest")
    return float(upper), float(lower)


def aggregate_estimate(
    value: float, cases: Ints, aggregate: Callable[[Floats], Floats]
) -> Estimate:
    """The percentile bootstrap, for a total that is not a mean."""
    blocks = resample_weights(int(cases.max()) + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = np.concatenate([aggregate(weights[:, cases]) for weights in blocks])
    totals = totals[np.isfinite(totals)]
    if len(np.unique(totals)) < 2:
        return Estimate(value, None, None, "too few distinct values")
    low, high = np.quantile(totals, [0.025, 0.975])
    return Estimate(value, float(low), float(high), "bootstrap")
