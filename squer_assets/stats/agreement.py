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


def corrected_mean(people: Floats, judge: Floats, unlabelled: Floats) -> Figure:
    """PPI++: the mean that people would give, from their sample and the judge's other scores.

    The judge is trusted only as far as it tracks the labels, so a poor one costs no precision.
    """
    n, rest = len(people), len(unlabelled)
    spread = np.var(np.concatenate([judge, unlabelled]), ddof=1)
    trust = 0.0
    if rest and spread:
        trust = float(
            np.clip(np.cov(people, judge, ddof=0)[0, 1] / ((1 + n / rest) * spread), 0, 1)
        )
    gaps, imputed = people - trust * judge, trust * unlabelled if rest else np.zeros(1)
    value = float(gaps.mean() + imputed.mean())
    reach = Z * float(np.sqrt(gaps.var() / n + imputed.var() / len(imputed)))
    return value, value - reach, value + reach
