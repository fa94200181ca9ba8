"""Unpaired differences between groups of periods, from each period's summary alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from squer_assets.stats.intervals import Z, wilson


class Period(NamedTuple):
    value: float
    n: float
    variance: float | None = None  # of one observation. None marks a rate


class Difference(NamedTuple):
    new: float
    old: float
    low: float
    high: float
    p: float  # two-sided


def period_of(value: float, low: float, high: float, n: int, method: str) -> Period:
    """A total's interval says how much it can be trusted, whatever its metric or its clusters."""
    if method == "wilson" and low >= 0 and high <= 1:
        end = low if value - low > high - value else high
        return Period(value, Z**2 * end * (1 - end) / (value - end) ** 2)
    return Period(value, n, n * ((high - low) / (2 * Z)) ** 2)


class _Group:
    def __init__(self, periods: Sequence[Period]) -> None:
        values, sizes = (np.array(column, float) for column in list(zip(*periods, strict=True))[:2])
        self.n, self.mean = float(sizes.sum()), float(np.average(values, weights=sizes))
        self.is_rate = all(period.variance is None for period in periods)
        within = [p.value * (1 - p.value) if p.variance is None else p.variance for p in periods]
        between = float(sizes @ (values - self.mean) ** 2)
        self.variance = float(np.average(within, weights=sizes)) + between / self.n
        self.scatter = between / self.variance if self.variance else 0.0


def difference(new: Sequence[Period], old: Sequence[Period]) -> Difference:
    """Fisher's exact test for rates, and else a t-test on the larger of the two variances.

    Where a group's periods differ by more than chance, as weekdays do, the evidence is discounted
    by as much.
    """
    from scipy import special

    a, b = _Group(new), _Group(old)
    excess = _excess(a.scatter + b.scatter, len(new) + len(old) - 2)
    n, m, delta = a.n / excess, b.n / excess, a.mean - b.mean
    if a.is_rate and b.is_rate:  # Newcombe's interval
        (a_low, a_high), (b_low, b_high) = wilson(a.mean, n), wilson(b.mean, m)
        below = math.hypot(a.mean - a_low, b_high - b.mean)
        above = math.hypot(a_high - a.mean, b.mean - b_low)
        p = _fisher(round(a.mean * n), round(n), round(b.mean * m), round(m))
        return Difference(a.mean, b.mean, delta - below, delta + above, p)
    error, freedom = (
        math.sqrt(max(a.variance, b.variance) * (1 / n + 1 / m)),
        int(min(a.n, b.n)) - 1,
    )
    if freedom < 1 or not error:
        return Difference(a.mean, b.mean, -math.inf, math.inf, 1.0)
    reach = float(special.stdtrit(freedom, 0.975)) * error
    p = 2 * float(special.stdtr(freedom, -abs(delta) / error))
    return Difference(a.mean, b.mean, delta - reach, delta + reach, p)


def matched_difference(new: Sequence[Period], old: Sequence[Period]) -> Difference:
    """Mantel and Haenszel's, period by period: a trend during a rollout is no gain."""
    from scipy import special

    if len(new) == 1:
        return difference(new, old)
    (a, n), (b, m) = (np.array([period[:2] for period in side]).T for side in (new, old))
    rate = (a * n + b * m + 1) / (n + m + 2)  # never quite 0 or 1
    spread = max(_Group(new).variance, _Group(old).variance)
    variances = rate * (1 - rate) if _Group([*new, *old]).is_rate else np.full(len(n), spread)
    weights = n * m / (n + m)
    ours, theirs = (float(np.average(values, weights=weights)) for values in (a, b))
    delta, error = ours - theirs, math.sqrt(weights @ variances) / weights.sum()
    if not error:
        return Difference(ours, theirs, -math.inf, math.inf, 1.0)
    error *= math.sqrt(_excess(weights @ ((a - b - delta) ** 2 / variances), len(new) - 1))
    p = 2 * float(special.ndtr(-abs(delta) / error))
    return Difference(ours, theirs, delta - Z * error, delta + Z * error, p)


def _excess(scatter: float, freedom: int) -> float:
    """How much more periods differ than by chance, where they clearly do."""
    from scipy.special import chdtrc

    return scatter / freedom if freedom and chdtrc(freedom, scatter) < 0.05 else 1.0


def _fisher(hits: int, n: int, other_hits: int, m: int) -> float:
    """Twice the smaller tail. Only counts within 40 standard deviations of the mean can matter."""
    from scipy.special import gammaln

    total = hits + other_hits
    centre, reach = total * n // max(n + m, 1), 40 * math.isqrt(min(n, m, total) + 1)
    k = np.arange(max(0, total - m, centre - reach), min(n, total, centre + reach) + 1)
    logs = -sum(gammaln(count + 1.0) for count in (k, n - k, total - k, m - total + k))
    chances = np.exp(logs - np.max(logs))
    return min(
        1.0, 2 * float(min(chances[k <= hits].sum(), chances[k >= hits].sum()) / chances.sum())
    )
