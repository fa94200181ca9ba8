"""One comparison: every metric on every slice, with false alarms controlled over them all."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from squer_assets.stats import paired
from squer_assets.stats.intervals import Bounds
from squer_assets.stats.resampling import Design, Floats, Ints, Totals

Flags = NDArray[np.bool_]
SliceKey = tuple[str, str]

ALL = ("all", "all")
ALPHA = 0.05
MIN_UNITS = 6  # that differ; with fewer, no result could be significant
OVERALL_SHARE = 0.7  # of alpha, for the metrics' tests on the whole set


@dataclass(frozen=True)
class Stacked:
    """Both models' answers, for a total that is not a mean."""

    case_of: Ints
    is_new: Flags
    totals_on: Callable[[Flags], Totals]
    has_interval: bool = True
    has_test: bool = True


@dataclass(frozen=True)
class Pair:
    """A metric's value for each case under the two models. NaN is a case that was not scored."""

    metric: str
    new: Floats
    old: Floats
    sign: int = 1  # -1 where lower is better
    bounds: Bounds = None
    is_part: bool = False  # a part is compared only on the whole set
    stacked: Stacked | None = None


def holm(p: Floats, weights: Floats) -> Floats:
    """Holm's adjusted p-values, with alpha shared by weight. A test of no weight gets 1."""
    adjusted, counted = np.ones(len(p)), np.flatnonzero(weights > 0)
    order = counted[np.argsort(p[counted] / weights[counted], kind="stable")]
    remaining = np.cumsum(weights[order][::-1])[::-1]
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] / weights[order] * remaining), 1)
    return adjusted


def _verdict(delta: float, direction: str, is_significant: bool) -> str:
    is_better = (delta > 0) == (direction == "higher")
    return "unclear" if not is_significant else "better" if is_better else "worse"


def with_verdicts(rows: Sequence[dict[str, Any]], alpha: float = ALPHA) -> list[dict[str, Any]]:
    """For a family of equal tests, each with its `delta`, `direction` and `p_value`."""
    adjusted = holm(np.array([row["p_value"] for row in rows]), np.ones(len(rows)))
    return [
        row | {"p_adjusted": p, "verdict": _verdict(row["delta"], row["direction"], p <= alpha)}
        for row, p in zip(rows, adjusted.tolist(), strict=True)
    ]


def compare(
    pairs: Sequence[Pair],
    declared: Mapping[SliceKey, Ints],
    searched: Mapping[SliceKey, Ints],
    clusters: Ints,
    weights_of: Callable[[Ints], Floats | None] = lambda _: None,
) -> list[dict[str, Any]]:
    """A row for each metric on each declared slice, and on each searched one that is worse."""
    trials = []
    for key, members in {**searched, **declared}.items():
        for pair in pairs:
            cases = members[~np.isnan(pair.new[members] - pair.old[members])]
            if len(cases) and (key == ALL or not pair.is_part):
                weights = weights_of(cases) if key == ALL else None
                trials.append(_Trial(pair, key, cases, clusters, weights, key not in declared))
    is_main = np.array([trial.key == ALL and not trial.pair.is_part for trial in trials], bool)
    is_other = ~is_main & np.array([trial.test.differing >= MIN_UNITS for trial in trials], bool)
    is_main &= np.array([trial.test.differing > 0 for trial in trials], bool)
    shares = OVERALL_SHARE * is_main / max(is_main.sum(), 1)
    shares += (1 - OVERALL_SHARE) * is_other / max(is_other.sum(), 1)
    adjusted = holm(np.array([trial.p for trial in trials]), shares)
    # A test that had no chance is told the cases that it would need as one more among the others.
    levels = np.where(
        shares, shares / (shares.sum() or 1), (1 - OVERALL_SHARE) / (is_other.sum() + 1)
    )
    rows = [
        trial.row(float(p), ALPHA * level)
        for trial, p, level in zip(trials, adjusted, levels, strict=True)
        if not trial.is_searched or p <= ALPHA
    ]
    overall = {row["metric"]: row for row in rows if row["slice"] == "all"}
    return [{**row, "is_echo": _echoes(row, overall[row["metric"]])} for row in rows]


def _echoes(row: dict[str, Any], overall: dict[str, Any]) -> bool:
    """Where the whole set is worse, a searched slice is news only if it is clearly worse still."""
    if not row["is_discovered"] or overall["verdict"] != "worse" or row["ci_low"] is None:
        return False
    least_loss = min(abs(row["ci_low"]), abs(row["ci_high"]))
    return bool(least_loss <= abs(overall["delta"]))


class _Trial:
    """One metric on one slice."""

    def __init__(
        self,
        pair: Pair,
        key: SliceKey,
        cases: Ints,
        clusters: Ints,
        weights: Floats | None,
        is_searched: bool,
    ) -> None:
        self.pair, self.key, self.cases, self.is_searched = pair, key, cases, is_searched
        self.design = design = Design.of(clusters[cases], weights)
        self.test = paired.Test(1.0, 0.0, 0)
        if stacked := pair.stacked:
            place = np.full(len(pair.new), -1)
            place[cases] = np.arange(len(cases))
            chosen = place[stacked.case_of] >= 0
            owner = place[stacked.case_of[chosen]]
            self.design = Design(design.units[owner], design.weights[owner])
            self.totals, self.is_new = stacked.totals_on(chosen), stacked.is_new[chosen]
            self.new, self.old = self.totals(
                np.array([self.is_new, ~self.is_new]) * self.design.weights
            )
            if stacked.has_test and np.isfinite(self.new - self.old):
                self.test = paired.aggregate_test(self.totals, self.is_new, self.design, len(cases))
        else:
            self.new, self.old = (
                np.average(v[cases], weights=design.weights) for v in (pair.new, pair.old)
            )
            self.test = paired.mean_test(pair.new[cases] - pair.old[cases], design)
        self.delta = float(self.new - self.old)
        self.p = self.test.p
        if is_searched:  # the search is only for regressions
            self.p = self.p / 2 if self.delta * pair.sign < 0 else 1.0

    def interval(self) -> paired.Interval:
        pair, cases = self.pair, self.cases
        if not pair.stacked:
            return paired.mean_interval(pair.new[cases] - pair.old[cases], self.design, pair.bounds)
        if not (pair.stacked.has_interval and np.isfinite(self.delta)):
            return None, None
        return paired.aggregate_interval(
            self.delta, self.totals, self.is_new, self.design, pair.bounds
        )

    def row(self, adjusted: float, level: float) -> dict[str, Any]:
        direction, needed = "higher" if self.pair.sign > 0 else "lower", None
        if adjusted > ALPHA and self.test.differing:
            needed = paired.cases_needed(self.test.variance, self.delta, level)
        if needed is not None:
            fewest = math.log2(2 / level)  # units, even if all went one way
            count = len(self.cases)
            needed = max(needed, count + 1, math.ceil(fewest * count / self.design.count))
        low, high = self.interval()
        figures = {"value": self.new, "baseline_value": self.old, "delta": self.delta}
        return {
            "metric": self.pair.metric,
            "direction": direction,
            "slice": self.key[0],
            "slice_value": self.key[1],
            "is_discovered": self.is_searched,
            "n": len(self.cases),
            "n_units": self.design.count,
            **{
                name: float(value) if np.isfinite(value) else None
                for name, value in figures.items()
            },
            "ci_low": low,
            "ci_high": high,
            "p_value": self.p,
            "p_adjusted": adjusted,
            "verdict": _verdict(self.delta, direction, adjusted <= ALPHA),
            "cases_needed": needed,
        }
