"""The step that totals each metric on each slice, with its interval and coverage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.layout import TABLES
from squer_assets.lake.store import schema
from squer_assets.metrics import Metric
from squer_assets.metrics.totals import Scored
from squer_assets.pipeline.attempts import Attempt
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.score import score, score_parts, with_rows
from squer_assets.stats.intervals import Estimate, aggregate_estimate, mean_estimate

METHODS = 1  # raise it when a change to the statistics should make new slice tables


def slices_part(cell: Cell, attempt: Attempt) -> str:
    sliced = cell.cases.hashes_of(cell.suite.spec.slices)
    scores = list(score_parts(cell, attempt).values())
    return f"{attempt.part}-{digest(scores, sliced, METHODS, length=12)}"


def slice_scores(cell: Cell, attempt: Attempt) -> str:
    part, suite = slices_part(cell, attempt), cell.suite.name
    if not cell.lake.has("slices", suite, part):
        rows = [
            row
            for name, scores in score(cell, attempt).items()
            for row in _rows(cell, name, cell.metrics[name], scores)
        ]
        table = pl.from_dicts(rows, schema=schema(TABLES["slices"])).lazy()
        facts = {"run_id": attempt.run_id, "model": cell.model}
        cell.lake.write("slices", suite, part, table.drop("part", "suite", *facts), **facts)
    return part


def _rows(cell: Cell, name: str, metric: Metric, part: str) -> Iterator[dict[str, Any]]:
    stored = cell.lake.read("scores", cell.suite.name, [part])
    names = stored.select(pl.col("metric").unique()).collect().to_series().sort()
    for full_name in names:
        wanted = stored.filter(metric=full_name, status="ok")
        wanted = wanted.select("case_id", "sample", "value", "stats")
        scores = with_rows(cell, wanted).sort("case_id", "sample").collect()
        sub = full_name.removeprefix(name).removeprefix(".")
        for (slice_name, slice_value), members in cell.slices.items():
            chosen = scores.filter(pl.col("row").is_in(members.implode()))
            row = {
                "metric": full_name,
                "metric_version": metric.full_version,
                "direction": metric.direction_of(sub),
                "slice": slice_name,
                "slice_value": slice_value,
                "n": chosen["row"].n_unique(),
                "n_cases": len(members),
                "coverage": len(chosen) / (len(members) * cell.samples),
            }
            if len(chosen):
                estimate = _estimate(Scored.of(metric, chosen, is_part=bool(sub)), chosen["row"])
                row |= dict(zip(("value", "ci_low", "ci_high", "method"), estimate, strict=True))
            yield row


def _estimate(scored: Scored, cases: pl.Series) -> Estimate:
    numbered = cases.rle_id().to_numpy().astype(np.int64)
    if scored.stats is None:
        return mean_estimate(scored.values, numbered, scored.metric.bounds)
    if not np.isfinite(value := scored.total()):
        return Estimate(None, None, None, "not defined on these cases")
    if scored.metric.no_interval:
        return Estimate(value, None, None, f"none: {scored.metric.no_interval}")
    return aggregate_estimate(value, numbered, scored.totals)
