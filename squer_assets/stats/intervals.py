"""A total and its 95% interval."""

from typing import NamedTuple

import numpy as np

from squer_assets.stats.resampling import Design, Floats, Totals, resampled_totals, resamples

Bounds = tuple[float, float] | None

Z = 1.959963984540054
LARGE = 5_000  # from this many units on, a mean that is not skewed is as good as normal
TOO_FEW = "too few distinct values"


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    method: str


def wilson(share: float, n: float) -> tuple[float, float]:
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * (share * (1 - share) / n + Z**2 / (4 * n**2)) ** 0.5 / (1 + Z**2 / n)
    return (0.0 if share == 0 else centre - reach), (1.0 if share == 1 else centre + reach)


def _widest(value: float, design: Design, bounds: Bounds) -> Estimate:
    """Nothing within bounds spreads more than pass/fail does, so Wilson's interval is safe."""
    if not bounds:
        return Estimate(value, None, None, TOO_FEW)
    sizes, (floor, ceiling) = design.sums(), bounds
    share = min(max((value - floor) / (ceiling - floor), 0), 1)
    low, high = wilson(share, sizes.sum() ** 2 / (sizes**2).sum())
    return Estimate(
        value, floor + (ceiling - floor) * low, floor + (ceiling - floor) * high, "wilson"
    )


def mean_estimate(values: Floats, design: Design, bounds: Bounds) -> Estimate:
    mean = float(np.average(values, weights=design.weights))
    if bounds in (None, (0, 1)) and ((values == 0) | (values == 1)).all():
        bounds = (0, 1)
        if design.count == len(values):
            return _widest(mean, design, bounds)
    return studentised(values, design, bounds) or _widest(mean, design, bounds)


def studentised(values: Floats, design: Design, bounds: Bounds) -> Estimate | None:
    """The bootstrap-t, or None where the values vary too little for it."""
    sizes, mean = design.sums(), float(np.average(values, weights=design.weights))
    residuals = design.sums(values - mean)
    spread = float(np.sqrt((residuals**2).sum()))
    if spread <= 1e-12 * abs(mean) * sizes.sum():
        return None
    if len(sizes) >= LARGE and abs(((residuals / spread) ** 3).sum()) < 0.03:
        upper, lower, method = Z, -Z, "normal"
    else:
        moments = np.column_stack([residuals, sizes, residuals**2, residuals * sizes, sizes**2])
        r, s, rr, rs, ss = np.vstack([block @ moments for block in resamples(len(sizes))]).T
        squares = rr - 2 * (r / s) * rs + (r / s) ** 2 * ss
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.where(squares > 1e-9 * rr, r / np.sqrt(squares), np.copysign(np.inf, r))
        (upper, lower), method = np.quantile(t, [0.975, 0.025], method="nearest"), "bootstrap_t"
    ends = mean - np.array([upper, lower]) * spread / sizes.sum()
    if not np.isfinite(ends).all():
        return None
    low, high = np.clip(ends, *bounds).tolist() if bounds else ends.tolist()
    return Estimate(mean, low, high, method)


def aggregate_estimate(value: float, totals: Totals, design: Design, bounds: Bounds) -> Estimate:
    """For a total that is not a mean: the percentile bootstrap, widened for bias and few units."""
    found = resampled_totals(totals, design)
    if len(found) < 2 or np.ptp(found) < 1e-12:
        return _widest(value, design, bounds)
    low, high = percentile_interval(value, found, design.count)
    if bounds:
        low, high = max(low, bounds[0]), min(high, bounds[1])
    return Estimate(value, low, high, "bootstrap")


def percentile_interval(value: float, found: Floats, units: int) -> tuple[float, float]:
    """It spans the resamples' middle 95%, both as they lie and with their bias taken off."""
    low, middle, high = np.quantile(found, [0.025, 0.5, 0.975])
    widening = 1 + 1.75 / max(units - 1, 1)  # about Student's t over z, times sqrt(n / (n - 1))
    bias = middle - value
    return (
        float(min(middle, value - bias) - (middle - low) * widening),
        float(max(middle, value - bias) + (high - middle) * widening),
    )
