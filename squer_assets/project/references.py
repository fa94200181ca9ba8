"""References that a model wrote, in datasets/SUITE.references.jsonl."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from squer_assets.hashing import digest
from squer_assets.project.cases import Cases, is_blank
from squer_assets.project.cells import as_text
from squer_assets.project.suite import Suite
from squer_assets.project.tables import read_table

SOURCE = "reference_model"  # the column that says who wrote a case's reference


def references_path(suite: Suite) -> Path:
    return suite.file.path.with_suffix(".references.jsonl")


def content_keys(cases: Cases) -> list[str]:
    """A written reference holds for as long as the case's input and context stay the same."""
    cells = [
        cases.cells.get_column(role, default=[None] * len(cases)) for role in ("input", "context")
    ]
    ids = [None] * len(cases) if "input" in cases.cells.columns else cases.ids
    return [digest(*row) for row in zip(*cells, ids, strict=True)]


def with_written(suite: Suite, cases: Cases) -> tuple[Cases, list[str]]:
    """The cases with their written references, and the ids of those that still lack one."""
    own = cases.cells.get_column(
        "reference", default=pl.Series([None] * len(cases), dtype=pl.String)
    )
    frame = pl.DataFrame({"content": content_keys(cases), "own": own, "is_blank": is_blank(own)})
    columns = ("content", "reference", "model_version")
    written = pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
    if (path := references_path(suite)).exists():
        table = read_table(path, columns)
        cells = Cases(table.lines, table.cells).select(columns)
        written = pl.DataFrame({**cells, "content": as_text(cells["content"])})
    frame = frame.join(
        written.unique("content", keep="first"), "content", "left", maintain_order="left"
    )
    filled = frame.select(
        pl.when("is_blank").then("model_version").alias(SOURCE),
        reference=pl.when("is_blank").then("reference").otherwise("own"),
    )
    lacking = cases.ids.filter(frame["is_blank"] & filled[SOURCE].is_null())
    return replace(cases, cells=cases.cells.with_columns(filled)), lacking.to_list()
