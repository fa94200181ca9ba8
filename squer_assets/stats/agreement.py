"""A judge's scores against people's labels."""

import numpy as np

from squer_assets.stats.intervals import Z
from squer_assets.stats.resampling import Floats

Figure = tuple[float, float, float]  # a value and its 95% interval


def _ranks(values: Floats) -> Floats:
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(sizes) - (sizes - 1) / 2)[group])


def spearman(judge: Floats, people: Floats) -> Figure | None:
    """The interval is Fisher's, with Bonett and Wright's variance. None if a side never varies."""
    if len(judge) < 4 or not np.ptp(judge) or not np.ptp(people):
        return None
    rho = float(np.corrcoef(_ranks(judge), _ranks(people))[0, 1])
    centre = np.arctanh(np.clip(rho, -1 + 1e-12, 1 - 1e-12))
    reach = Z * np.sqrt((1 + rho**2 / 2) / (len(judge) - 3))
    return rho, float(np.tanh(centre - reach)), float(np.tanh(centre + reach))


def kappa(judge: Floats, people: Floats) -> float | None:
    """Cohen's kappa, where both give one of the same two verdicts."""
    if len(verdicts := np.union1d(judge, people)) != 2:
        return None
    a, b = np.mean(judge == verdicts[0]), np.mean(people == verdicts[0])
    chance = a * b + (1 - a) * (1 - b)
    return float((np.mean(judge == people) - chance) / (1 - chance))


def _draws(copies: Floats, n: int) -> Floats:
    """How often each of the first `n` answers is likely to have been drawn, given that it was."""
    sizes, counts = np.unique(copies, return_counts=True)
    rates = np.geomspace(1e-9, 1, 2000)
    rate = np.interp(n, (1 - (1 - rates[:, None]) ** sizes) @ counts, rates)
    return np.asarray(rate * copies[:n] / (1 - (1 - rate) ** copies[:n]))


def _mean_and_variance(values: Floats, weights: Floats) -> tuple[float, float]:
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(shares**2 @ (values - mean) ** 2)


def corrected_mean(
    people: Floats, judge: Floats, unlabelled: Floats, copies: Floats | None = None
) -> Figure:
    """PPI++: the mean that people would give, from their sample and the judge's other scores.

    The judge is trusted only as far as it tracks the labels, so a poor one costs no precision.
    `copies` says how often each answer was given, the labelled ones first. An answer is one
    observation, and its copies only weigh it.
    """
    n, rest, scores = len(people), len(unlabelled), np.concatenate([judge, unlabelled])
    copies = np.ones(len(scores)) if copies is None else copies
    drawn, spread = _draws(copies, n), np.var(scores, ddof=1)
    trust, imputed, imputed_variance = 0.0, 0.0, 0.0
    if rest and spread:
        covariance = np.cov(people, judge, ddof=0, aweights=drawn)[0, 1]
        trust = float(np.clip(covariance / ((1 + n / rest) * spread), 0, 1))
        left = copies - np.pad(drawn, (0, rest))
        imputed, imputed_variance = _mean_and_variance(trust * scores, left)
    gap, variance = _mean_and_variance(people - trust * judge, drawn)
    value, reach = gap + imputed, Z * float(np.sqrt(variance + imputed_variance))
    return value, value - reach, value + reach
