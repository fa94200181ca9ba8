"""The step that totals each metric on each slice, with its interval and coverage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from squer_assets.hashing import digest
from squer_assets.metrics.totals import Scored
from squer_assets.pipeline.attempts import Attempt
from squer_assets.pipeline.score import score, score_parts, with_rows
from squer_assets.pipeline.subject import Subject
from squer_assets.project.slices import Layout
from squer_assets.stats.family import ALL
from squer_assets.stats.resampling import Design, Ints

METHODS = 1  # raise it when a change to the statistics should make new tables


def slices_part(subject: Subject, attempt: Attempt) -> str:
    layout = [subject.layout.spec, subject.cases.hashes_of(subject.layout.columns)]
    scores = list(score_parts(subject, attempt).values())
    return f"{attempt.part}-{digest(scores, layout, METHODS, length=12)}"


def slice_scores(subject: Subject, attempt: Attempt) -> str:
    part, suite = slices_part(subject, attempt), subject.suite.name
    if not subject.lake.has("slices", suite, part):
        scores = dict(_read(subject, attempt))
        rows = slice_rows(scores, subject.layout, subject.samples)
        subject.lake.write("slices", suite, part, rows, run_id=attempt.run_id, model=subject.model)
    return part


def _read(subject: Subject, attempt: Attempt) -> Iterator[tuple[str, tuple[Scored, Ints]]]:
    for name, part in score(subject, attempt).items():
        stored = subject.lake.read("scores", subject.suite.name, [part])
        for full_name in stored.select(pl.col("metric").unique().sort()).collect().to_series():
            wanted = stored.filter(metric=full_name, status="ok").select(
                "case_id", "sample", "value", "stats"
            )
            scores = with_rows(subject, wanted).sort("case_id", "sample").collect()
            scored = Scored.of(subject.metrics[name], scores, is_part=full_name != name)
            yield full_name, (scored, scores["row"].to_numpy().astype(np.int64))


def slice_rows(
    scores: dict[str, tuple[Scored, Ints]], layout: Layout, samples: int
) -> list[dict[str, Any]]:
    """`scores` has each metric's scores, and the row of the case that each belongs to."""
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in scores}
    for key, members in layout.slices.items():  # outermost, so that metrics share their resamples
        inside = np.zeros(len(layout.cases), bool)
        inside[members] = True
        for name, (scored, cases) in scores.items():
            chosen = np.flatnonzero(inside[cases])
            own = cases[chosen]
            row = {
                "metric": name,
                "metric_version": scored.metric.full_version,
                "direction": scored.metric.direction_of(name.partition(".")[2]),
                "slice": key[0],
                "slice_value": key[1],
                "n": int(np.count_nonzero(np.diff(own, prepend=-1))),
                "n_cases": len(members),
                "coverage": len(chosen) / (len(members) * samples),
            }
            if len(chosen):
                design = Design.of(
                    layout.clusters[own], layout.weights_of(own) if key == ALL else None
                )
                estimate = scored.take(chosen).estimate(design)
                row |= dict(zip(("value", "ci_low", "ci_high", "method"), estimate, strict=True))
            rows[name].append(row)
    return [row for own_rows in rows.values() for row in own_rows]
