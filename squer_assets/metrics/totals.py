"""A metric's scores in the form that totals, intervals and tests work on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from squer_assets.errors import SquerError
from squer_assets.metrics.base import Metric
from squer_assets.stats.intervals import Estimate, aggregate_estimate, mean_estimate
from squer_assets.stats.resampling import Design, Floats


@dataclass(frozen=True)
class Scored:
    metric: Metric
    values: Floats
    stats: Any  # what `aggregate` takes, or None where the total is the mean of the values

    @classmethod
    def of(cls, metric: Metric, scores: pl.DataFrame, *, is_part: bool) -> "Scored":
        values, has_stats = scores["value"].to_numpy(), scores["stats"].count() > 0
        if is_part or scores.is_empty() or metric.is_mean(has_stats=has_stats):
            return cls(metric, values, None)
        return cls(metric, values, metric.matrix(scores["stats"]) if has_stats else values[:, None])

    def take(self, rows: Any) -> "Scored":
        return Scored(
            self.metric, self.values[rows], None if self.stats is None else self.stats[rows]
        )

    def totals(self, weights: Floats) -> Floats:
        """A total for each row of weights. One that is not defined is NaN."""
        with np.errstate(divide="ignore", invalid="ignore"):
            try:
                if self.stats is None:
                    return np.asarray(weights @ self.values / weights.sum(axis=1))
                return np.asarray(self.metric.aggregate(self.stats, weights), dtype=float)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise SquerError(f"{self.metric.name} failed to aggregate: {cause}") from error

    def estimate(self, design: Design) -> Estimate:
        metric = self.metric
        if self.stats is None:
            return mean_estimate(self.values, design, metric.bounds)
        if not np.isfinite(value := float(self.totals(design.weights[None])[0])):
            return Estimate(None, None, None, "not defined on these cases")
        if metric.no_interval:
            return Estimate(value, None, None, f"none: {metric.no_interval}")
        if share := metric.as_share(self.stats):
            hits, counted = share[0], share[1] > 0
            within = Design.of(design.units[counted], design.weights[counted])
            return mean_estimate(hits[counted], within, metric.bounds)
        return aggregate_estimate(value, self.totals, design, metric.bounds)

    def total(self) -> float:
        return float(self.totals(np.ones((1, len(self.values))))[0]) if len(self.values) else np.nan
