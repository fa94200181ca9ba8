"""The step that scores a cell's answers. Each metric's scores are one part."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from squer_assets.hashing import digest
from squer_assets.metrics import Batch, Metric
from squer_assets.metrics.scoring import BATCH, accepted, evaluate
from squer_assets.pipeline.attempts import Attempt, outputs_of
from squer_assets.pipeline.cell import Cell
from squer_assets.project.tables import decode


def score_parts(cell: Cell, attempt: Attempt) -> dict[str, str]:
    """The part that holds each metric's scores. Its name covers all that they depend on."""
    return {
        name: f"{attempt.part}-"
        + digest(name, metric.full_version, cell.cases.hashes_of(metric.columns()), length=12)
        for name, metric in cell.metrics.items()
    }


def lineage(cell: Cell, attempt: Attempt) -> dict[str, Any]:
    temperature, seed = (cell.provider.params.get(name) for name in ("temperature", "seed"))
    return {
        "run_id": attempt.run_id,
        "suite": cell.suite.name,
        "dataset_version": cell.eval_set.version,
        "dataset_hash": cell.eval_set.hash,
        "model": cell.model,
        "prompt_hash": cell.prompt.hash,
        "temperature": temperature if isinstance(temperature, int | float) else None,
        "seed": seed if isinstance(seed, int) and abs(seed) < 2**63 else None,
    }


def with_rows(cell: Cell, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add each case's `row` among the cell's cases, whose order may differ from the stored one."""
    positions = cell.cases.ids.to_frame().lazy().with_row_index("row")
    return rows.join(positions, on="case_id", maintain_order="left")


def score(cell: Cell, attempt: Attempt) -> dict[str, str]:
    parts, suite = score_parts(cell, attempt), cell.suite.name
    todo = {name: part for name, part in parts.items() if not cell.lake.has("scores", suite, part)}
    if not todo:
        return parts
    columns = ["case_id", "sample", "status", "output", "data", "model_version", "error"]
    outputs = with_rows(cell, outputs_of(cell, attempt).select(columns)).collect()
    if attempt.number > 1:
        outputs = outputs.sort("row", "sample")
    failed = outputs.filter(status="error").select("case_id", "sample", "status", reason="error")
    for name, part in todo.items():
        metric = cell.metrics[name]
        errors = failed.with_columns(metric=pl.lit(name))
        rows = pl.concat([*_scores(cell, name, metric, outputs), errors], how="diagonal")
        facts = {**lineage(cell, attempt), "metric_version": metric.full_version}
        cell.lake.write("scores", suite, part, rows.lazy(), **facts)
    return parts


def _scores(cell: Cell, name: str, metric: Metric, outputs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    needed = cell.cases.select(metric.columns())
    references = cell.cases.cells.get_column("reference", default=None)
    for chunk in outputs.iter_slices(max(1, BATCH // cell.samples) * cell.samples):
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
        scored = evaluate(name, metric, batch)
        status = pl.when(pl.col("value").is_null()).then(pl.lit("skipped")).otherwise(pl.lit("ok"))
        origin = answers.select("case_id", "sample", "model_version")[scored["row"]]
        yield origin.hstack(scored.drop("row")).with_columns(status=status)
