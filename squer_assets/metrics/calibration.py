"""Whether a classifier's probabilities come true as often as they say."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import Field

from squer_assets.metrics.base import Batch, Scores, register_metric
from squer_assets.metrics.binary import TOO_FEW
from squer_assets.metrics.predictions import (
    Classifying,
    Flags,
    label_of,
    number_of,
    out_of_sample,
    reasons_for,
)
from squer_assets.stats.resampling import Floats


def isotonic(scores: Floats, truths: Flags) -> Callable[[Floats], Floats]:
    from scipy.optimize import isotonic_regression

    points, group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    levels = isotonic_regression(np.bincount(group, truths) / sizes, weights=sizes).x
    return lambda values: np.interp(values, points, levels)


def platt(scores: Floats, truths: Flags) -> Callable[[Floats], Floats]:
    """A logistic fit with Platt's smoothed targets. Probabilities are fitted as log-odds."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    def features(values: Floats) -> Floats:
        if scores.min() >= 0 and scores.max() <= 1:
            values = logit(np.clip(values, 1e-7, 1 - 1e-7))
        else:
            values = (values - scores.mean()) / (scores.std() or 1)
        return np.column_stack([values, np.ones(len(values))])

    x, positives = features(scores), truths.sum()
    targets = np.where(truths, 1 - 1 / (positives + 2), 1 / (len(truths) - positives + 2))

    def loss(line: Floats) -> tuple[float, Floats]:
        z = x @ line
        return np.mean(np.logaddexp(0, z) - targets * z), (expit(z) - targets) @ x / len(x)

    line = minimize(loss, np.zeros(2), jac=True, options={"gtol": 1e-9}).x
    return lambda values: expit(features(values) @ line)


class Calibration(Classifying):
    """Judges the probability of `positive`, or else the confidence in the predicted label."""

    direction = "lower"
    whole_set = True

    confidence: str | None = None  # a column, or `data` for the `data.confidence` of the answer
    calibrate: Literal["platt", "isotonic"] | None = None
    bins: int = Field(10, ge=1, le=1000)

    @property
    def is_binary(self) -> bool:
        return self.confidence is None

    def columns(self) -> tuple[str, ...]:
        return self.needs if self.confidence in (None, "data") else (*self.needs, self.confidence)

    def bin_of(self, chances: Floats) -> Any:
        """A bin includes its upper edge, and the first one 0."""
        return np.searchsorted(np.arange(1, self.bins) / self.bins, chances)

    def forecasts(self, batch: Batch) -> tuple[Floats, Flags]:
        if self.confidence is None:
            return self.scores(batch), self.truths(batch)
        stated = batch.columns.get(self.confidence) or [
            data.get("confidence") if isinstance(data, dict) else None for data in batch.data
        ]
        pairs = zip(batch.outputs, batch.references, strict=True)
        right = [label_of(output) in map(label_of, labels) for output, labels in pairs]
        return np.array([number_of(value) for value in stated]), np.array(right)

    def value(self, chances: Floats, truths: Flags) -> Floats:
        raise NotImplementedError

    def compute(self, batch: Batch) -> Scores:
        scores, truths = self.forecasts(batch)
        if self.calibrate:
            fit = platt if self.calibrate == "platt" else isotonic
            chances, why = out_of_sample(fit, scores, truths, batch.case_ids), TOO_FEW
        else:
            chances = np.where((scores >= 0) & (scores <= 1), scores, np.nan)
            why = "the score is not a probability; `calibrate` makes it one"
        if self.confidence is None:
            chances = np.where(np.isnan(scores), ~truths, chances)
        elif np.isnan(scores).any():
            why = "the answer has no confidence between 0 and 1"
        values, known = self.value(chances, truths), ~np.isnan(chances)
        return Scores(
            values,
            reasons=reasons_for(scores, values, why),
            stats=np.column_stack([chances, truths]),
            tables={"reliability": self._bins(chances[known], truths[known])},
        )

    def _bins(self, chances: Floats, truths: Flags) -> list[dict[str, Any]]:
        bins = self.bin_of(chances)
        return [
            {
                "bin_low": index / self.bins,
                "bin_high": (index + 1) / self.bins,
                "n": int((bins == index).sum()),
                "confidence": float(chances[bins == index].mean()),
                "accuracy": float(truths[bins == index].mean()),
            }
            for index in np.unique(bins).tolist()
        ]


@register_metric
class Ece(Calibration):
    """Expected calibration error: the mean gap between confidence and accuracy, by bin."""

    name = "ece"
    no_interval = "noise in each bin only adds to it, so resamples are biased upward"

    def value(self, chances: Floats, truths: Flags) -> Floats:
        return np.asarray(np.abs(chances - truths))

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        gaps, bins = stats[:, 0] - stats[:, 1], self.bin_of(stats[:, 0])
        by_bin = [weights[:, bins == index] @ gaps[bins == index] for index in np.unique(bins)]
        return np.asarray(np.abs(by_bin).sum(axis=0) / weights.sum(axis=1))


@register_metric
class Brier(Calibration):
    """The mean squared gap between the probability and what happened."""

    name = "brier"

    def value(self, chances: Floats, truths: Flags) -> Floats:
        return np.asarray((chances - truths) ** 2)
