"""A classifier's decisions at a threshold, and its ranking of cases over all thresholds."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from squer_assets.metrics.base import Batch, Scores, register_metric
from squer_assets.metrics.predictions import (
    Classifying,
    Flags,
    label_of,
    out_of_sample,
    reasons_for,
)
from squer_assets.stats.resampling import Floats

CURVE_POINTS = 2_000
IN_CACHE = 2**15  # weights swept at a time: a whole block of resamples is several times slower
TOO_FEW = "too few cases of each label to fit on the other folds"


def curve(scores: Floats, truths: Flags) -> tuple[Floats, Floats, Floats]:
    """Thresholds from the highest, with the precision and the recall at each."""
    negated, step = np.unique(-scores, return_inverse=True)
    hits = np.bincount(step, truths).cumsum()
    return -negated, hits / np.bincount(step).cumsum(), hits / max(hits[-1], 1)


class Deciding(Classifying):
    """A case's value says whether its decision is right. A score at the threshold is positive."""

    whole_set = True

    threshold: float | Literal["best"] | None = None
    target_precision: float | None = Field(None, gt=0, le=1)
    target_recall: float | None = Field(None, gt=0, le=1)
    beta: float = Field(1, gt=0)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if [self.threshold, self.target_precision, self.target_recall].count(None) < 2:
            raise ValueError("give one of threshold, target_precision and target_recall")
        return self

    @property
    def rule(self) -> str | None:
        """How the threshold is chosen from the data, if it is."""
        if self.target_precision:
            return f"precision at least {self.target_precision:g}"
        if self.target_recall:
            return f"recall at least {self.target_recall:g}"
        return f"best F{self.beta:g}" if self.threshold == "best" else None

    def _are_scores(self, strays: Floats, fitting: int) -> bool:
        is_off_scale = isinstance(self.threshold, float) and not 0 < self.threshold <= 1
        return is_off_scale or super()._are_scores(strays, fitting)

    def choose(self, scores: Floats, truths: Flags) -> float:
        """Infinity, where no threshold reaches the target precision."""
        thresholds, precision, recall = curve(scores, truths)
        if self.target_precision:
            merit = np.where(precision >= self.target_precision, recall, 0)
        elif self.target_recall:
            merit = np.where(recall >= self.target_recall, precision, 0)
        else:
            merit = precision * recall / np.maximum(self.beta**2 * precision + recall, 1e-300)
        return float(thresholds[merit.argmax()]) if merit.any() else np.inf

    def compute(self, batch: Batch) -> Scores:
        scores, truths = self.scores(batch), self.truths(batch)

        def fit(seen: Floats, labels: Flags) -> Callable[[Floats], Floats]:
            threshold = self.choose(seen, labels)
            return lambda unseen: (unseen >= threshold).astype(float)

        if self.rule:
            said = out_of_sample(fit, scores, truths, batch.case_ids)
        else:
            said = (scores >= float(0.5 if self.threshold is None else self.threshold)).astype(
                float
            )
        known = ~np.isnan(scores)
        said = np.where(known, said, ~truths)
        stats = np.nan_to_num(np.column_stack([said * truths, said * ~truths, (1 - said) * truths]))
        values, tables = 1 - np.abs(said - truths), {}
        if self.rule and known.any():
            hits, false, missed = stats.sum(axis=0).tolist()
            chosen = self.choose(scores[known], truths[known])
            tables["threshold"] = [
                {
                    "rule": self.rule,
                    "threshold": chosen if np.isfinite(chosen) else None,
                    "precision": hits / (hits + false) if hits + false else None,
                    "recall": hits / (hits + missed) if hits + missed else None,
                }
            ]
        return Scores(
            values, reasons=reasons_for(scores, values, TOO_FEW), stats=stats, tables=tables
        )


@register_metric
class Accuracy(Deciding):
    """The share of right labels, or of right decisions at a threshold."""

    name = "accuracy"

    @property
    def is_binary(self) -> bool:
        stated = self.positive, self.threshold, self.rule
        return stated != (None, None, None) or self._labels <= {"0", "1"}

    def compute(self, batch: Batch) -> Scores:
        is_stated = (self.positive, self.threshold, self.rule) != (None, None, None)
        # Against labels of 0 and 1, outputs such as 2 or -3 are wrong labels, and no scores.
        if is_stated or (self.is_binary and (self.scores(batch) % 1 > 0).any()):
            return super().compute(batch)
        pairs = zip(batch.outputs, batch.references, strict=True)
        return Scores([label_of(output) in map(label_of, labels) for output, labels in pairs])


class Share(Deciding):
    """True positives, as a share of themselves and one kind of mistake."""

    mistakes: ClassVar[int]  # its column in the statistics

    def as_share(self, stats: Floats) -> tuple[Floats, Floats]:
        return stats[:, 0], stats[:, 0] + stats[:, self.mistakes]

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        hits, trials = self.as_share(stats)
        return np.asarray(weights @ hits / (weights @ trials))


@register_metric
class Precision(Share):
    """The share of true positives among the cases called positive."""

    name = "precision"
    mistakes = 1


@register_metric
class Recall(Share):
    """The share of positive cases that are called positive."""

    name = "recall"
    mistakes = 2


@register_metric
class FBeta(Deciding):
    """The F-score of precision and recall; F1 unless `beta` is set."""

    name = "f_beta"

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        hits, false, missed = (weights @ stats).T
        gain = (1 + self.beta**2) * hits
        return np.asarray(gain / (gain + self.beta**2 * missed + false))


class Ranked(Classifying):
    """A case's value is its score. An unreadable one ranks at the wrong end."""

    ranks_cases = False
    whole_set = True

    def compute(self, batch: Batch) -> Scores:
        read, truths = self.scores(batch), self.truths(batch)
        lowest, highest = np.nanmin(read, initial=0), np.nanmax(read, initial=1)
        scores = np.where(np.isnan(read), np.where(truths, lowest, highest), read)
        points = np.column_stack(curve(scores, truths))
        kept = np.unique(np.linspace(0, len(points) - 1, CURVE_POINTS).round().astype(int))
        names = ("threshold", "precision", "recall")
        return Scores(
            scores,
            reasons=reasons_for(read, scores, ""),
            stats=np.column_stack([scores, truths]),
            tables={"pr_curve": [dict(zip(names, p, strict=True)) for p in points[kept].tolist()]},
        )

    @abstractmethod
    def area(self, negatives: Floats, positives: Floats) -> Floats:
        """From each label's weight at each distinct score, the highest first."""

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        distinct, step = np.unique(-stats[:, 0], return_inverse=True)
        rows, width = min(max(IN_CACHE // len(stats), 1), len(weights)), 2 * len(distinct)
        places = step + len(distinct) * (stats[:, 1] > 0) + width * np.arange(rows)[:, None]
        areas = []
        for some in np.split(weights, range(rows, len(weights), rows)):
            sums = np.bincount(places[: len(some)].ravel(), some.ravel(), len(some) * width)
            areas.append(self.area(*sums.reshape(len(some), 2, -1).swapaxes(0, 1)))
        return np.concatenate(areas)


@register_metric
class PrAuc(Ranked):
    """Average precision: the area under the precision-recall curve, without interpolation."""

    name = "pr_auc"

    def area(self, negatives: Floats, positives: Floats) -> Floats:
        hits = positives.cumsum(axis=1)
        precision = hits / (hits + negatives.cumsum(axis=1) + 1e-300)
        return np.asarray((positives * precision).sum(axis=1) / hits[:, -1])


@register_metric
class RocAuc(Ranked):
    """The chance that a positive case scores above a negative one."""

    name = "roc_auc"

    def area(self, negatives: Floats, positives: Floats) -> Floats:
        hits = positives.cumsum(axis=1)
        above = hits - positives / 2  # ties count half
        return np.asarray((negatives * above).sum(axis=1) / (hits[:, -1] * negatives.sum(axis=1)))
