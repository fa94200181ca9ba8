"""The step that scores a cell's answers. Each metric's scores are one part."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.layout import TABLES
from squer_assets.lake.store import schema
from squer_assets.metrics import Batch, Metric
from squer_assets.metrics.scoring import BATCH, accepted, evaluate
from squer_assets.pipeline.attempts import Attempt, outputs_of
from squer_assets.pipeline.learned import evaluate_once
from squer_assets.pipeline.subject import Subject
from squer_assets.project.tables import decode


def score_parts(subject: Subject, attempt: Attempt) -> dict[str, str]:
    """The part that holds each metric's scores. Its name covers all that they depend on."""
    return {
        name: f"{attempt.part}-"
        + digest(name, metric.full_version, subject.cases.hashes_of(metric.columns()), length=12)
        for name, metric in subject.metrics.items()
    }


def lineage(subject: Subject, attempt: Attempt) -> dict[str, Any]:
    return {
        "run_id": attempt.run_id,
        "suite": subject.suite.name,
        "dataset_version": subject.eval_set.version,
        "dataset_hash": subject.eval_set.hash,
        "model": subject.model,
        **{name: subject.origin[name] for name in ("prompt_hash", "temperature", "seed")},
    }


def with_rows(subject: Subject, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add each case's `row` among the cell's cases, whose order may differ from the stored one."""
    positions = subject.cases.ids.to_frame().lazy().with_row_index("row")
    return rows.join(positions, on="case_id", maintain_order="left")


def running(subject: Subject, metric: Metric) -> AbstractContextManager[None]:
    """Learned metrics take all cores and much memory, so a project runs one at a time."""
    return subject.lake.lock("local model") if metric.is_learned else nullcontext()


def score(subject: Subject, attempt: Attempt) -> dict[str, str]:
    parts, suite = score_parts(subject, attempt), subject.suite.name
    todo = {
        name: part for name, part in parts.items() if not subject.lake.has("scores", suite, part)
    }
    if not todo:
        return parts
    columns = ["case_id", "sample", "status", "output", "data", "model_version", "error"]
    outputs = with_rows(subject, outputs_of(subject, attempt).select(columns)).collect()
    if attempt.number > 1:
        outputs = outputs.sort("row", "sample")
    failed = outputs.filter(status="error").select("case_id", "sample", "status", reason="error")
    for name, part in todo.items():
        metric, details = subject.metrics[name], list[dict[str, Any]]()
        with running(subject, metric):
            scored = list(_scores(subject, name, metric, outputs, details))
        rows = pl.concat([*scored, failed.with_columns(metric=pl.lit(name))], how="diagonal")
        facts = {**lineage(subject, attempt), "metric_version": metric.full_version}
        if details:
            shape = schema({key: TABLES["details"][key] for key in details[0]})
            subject.lake.write(
                "details", suite, part, pl.LazyFrame(details, shape), metric=name, **facts
            )
        subject.lake.write("scores", suite, part, rows.lazy(), **facts)
    return parts


def _scores(
    subject: Subject,
    name: str,
    metric: Metric,
    outputs: pl.DataFrame,
    details: list[dict[str, Any]],
) -> Iterator[pl.DataFrame]:
    needed = subject.cases.select(metric.columns())
    references = subject.cases.cells.get_column("reference", default=None)
    size = len(outputs) if metric.whole_set else max(1, BATCH // subject.samples) * subject.samples
    for chunk in outputs.iter_slices(size):
        answers = chunk.filter(pl.col("status") != "error")
        rows = answers["row"]
        if rows.is_empty():
            continue
        given = [None] * len(rows) if references is None else decode(references.gather(rows))
        batch = Batch(
            outputs=answers["output"].to_list(),
            references=[accepted(reference) for reference in given],
            case_ids=answers["case_id"].to_list(),
            data=[text and json.loads(text) for text in answers["data"].to_list()],
            columns={column: decode(cells.gather(rows)) for column, cells in needed.items()},
        )
        if metric.is_learned and not metric.whole_set:
            scored = evaluate_once(subject.lake, name, metric, batch)
        else:
            scored, tables = evaluate(name, metric, batch)
            details += [
                {"kind": kind, "position": position, "row": json.dumps(row)}
                for kind, table in tables.items()
                for position, row in enumerate(table)
            ]
        status = pl.when(pl.col("value").is_null()).then(pl.lit("skipped")).otherwise(pl.lit("ok"))
        origin = answers.select("case_id", "sample", "model_version")[scored["row"]]
        yield origin.hstack(scored.drop("row")).with_columns(status=status)
