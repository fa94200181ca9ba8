"""What the UI shows for each materialization."""

from typing import Any

import dagster as dg
import polars as pl

from squer_assets import text
from squer_assets.lake.layout import TABLES
from squer_assets.pipeline.eval_sets import EvalSet
from squer_assets.pipeline.verdict import Verdict
from squer_assets.report import ci, verdicts

_SQL_TYPES = {
    "text": "VARCHAR",
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "time": "TIMESTAMPTZ",
    "texts": "VARCHAR[]",
    "floats": "DOUBLE[]",
}
_SHOWN_SLICES = 200


def column_schema(table: str) -> dict[str, Any]:
    columns = [
        dg.TableColumn(name, _SQL_TYPES[kind])
        for name, kind in TABLES[table].items()
        if name != "part"
    ]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def preview(rows: pl.DataFrame) -> dg.MarkdownMetadataValue:
    cells = [
        [text.number(cell) if isinstance(cell, float) else str(cell or "")[:120] for cell in row]
        for row in rows.iter_rows()
    ]
    return dg.MetadataValue.md(text.markdown(rows.columns, cells))


def eval_set_facts(eval_set: EvalSet) -> dict[str, Any]:
    """The cases' text stays out of Dagster's storage: only the lake holds it."""
    cells = eval_set.cases.cells
    columns = pl.DataFrame(
        {
            "column": cells.columns,
            "filled": [f"{column.count():,}" for column in cells],
            "distinct": [f"{column.n_unique():,}" for column in cells],
        }
    )
    return {
        "dagster/partition_row_count": len(cells),
        "dataset_hash": eval_set.hash,
        "columns": preview(columns),
    }


def results_table(slices: list[dict[str, Any]]) -> dg.MarkdownMetadataValue:
    ordered = sorted(slices, key=lambda row: row["slice"] != "all")[:_SHOWN_SLICES]
    rows = [
        [
            row["metric"],
            verdicts.slice_name(row),
            text.number(row["value"]),
            text.interval(row),
            f"{row['n']:,}",
            text.share(row["coverage"]),
        ]
        for row in ordered
    ]
    header = ["metric", "slice", "value", "95% interval", "cases", "coverage"]
    return dg.MetadataValue.md(text.markdown(header, rows))


def total_facts(slices: list[dict[str, Any]]) -> dict[str, Any]:
    """The table, and each metric's total as a number, which the UI plots over time."""
    totals = (row for row in slices if row["slice"] == "all" and "." not in row["metric"])
    plotted = {row["metric"]: round(row["value"], 4) for row in totals if row["value"] is not None}
    return {"results": results_table(slices), **plotted}


def run_facts(figures: dict[str, Any]) -> dict[str, Any]:
    return {
        "model_version": figures["model_version"],
        "answers": figures["n_answers"],
        "reused": figures["n_reused"],
        "errors": figures["n_errors"],
        "p95 latency": text.duration(figures["latency_p95_ms"]),
        "cost per 1,000": text.dollars(figures["cost_per_1k_usd"]),
        "spent": text.dollars(figures["spent_usd"]),
    }


def verdict_facts(verdict: Verdict) -> dict[str, Any]:
    if not verdict.comparisons:
        return {"verdict": "There is nothing to compare with yet."}
    lines = (f"{verdicts.outcome(c)}: {verdicts.title(c)}" for c in verdict.comparisons)
    found = (line for c in verdict.comparisons for line in verdicts.findings(c, brief=True))
    return {
        "verdict": "; ".join(lines),
        "found": "; ".join(found) or "no significant difference",
        "differences": dg.MetadataValue.md(ci.diff_markdown(verdict)),
    }
