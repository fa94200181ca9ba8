"""Cases in the form that the lake stores them, and back."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.project.cases import Cases
from squer_assets.project.cells import CHUNK, encode, text_in
from squer_assets.project.suite import Suite

TEXT_ROLES = ("input", "reference", "context")


def json_object(columns: dict[str, pl.Expr]) -> pl.Expr:
    """Columns of JSON text as one JSON object a row."""
    members = [
        pl.lit(f"{json.dumps(name, ensure_ascii=False)}:") + text.fill_null("null")
        for name, text in columns.items()
    ]
    return "{" + pl.concat_str(members, separator=",") + "}" if members else pl.lit("{}")


def extra_fields(cases: Cases) -> pl.Expr:
    """The columns without a role, as one JSON object."""
    names = enumerate(cases.cells.columns)
    return json_object({name: pl.nth(i) for i, name in names if name not in ("id", *TEXT_ROLES)})


def snapshot_rows(cases: Cases) -> pl.LazyFrame:
    """Text is stored as text, and `json_columns` names the roles that hold anything else."""
    roles = [role for role in TEXT_ROLES if role in cases.cells.columns]
    flags = [pl.when(~pl.col(role).str.starts_with('"')).then(pl.lit(role)) for role in roles]
    pieces = [piece.lazy() for piece in cases.cells.iter_slices(cases.at_a_time)]
    return pl.concat(pieces or [cases.cells.lazy()], parallel=False).select(
        case_id=text_in(pl.col("id")),
        fields=extra_fields(cases),
        json_columns=pl.concat_list(flags).list.drop_nulls() if flags else None,
        **{role: text_in(pl.col(role)) for role in roles},
    )


def snapshot_log(lake: Lake, suite: str) -> list[dict[str, Any]]:
    return lake.read("snapshots", suite).sort("created_at").collect().to_dicts()


def newest_snapshot(lake: Lake, suite: str, version: str, dataset_hash: str) -> str | None:
    newest = {
        (entry["dataset_version"], entry["dataset_hash"]): entry["cases_part"]
        for entry in snapshot_log(lake, suite)
    }
    return newest.get((version, dataset_hash))


def stored_cases(lake: Lake, suite: Suite, part: str, *conditions: pl.Expr) -> Cases:
    """Without those that have been purged."""
    stored = lake.read("cases", suite.name, [part])
    rows = stored.filter(pl.col("fields").is_not_null(), *conditions)
    ids, chunks = [pl.Series("case_id", [], pl.String)], [pl.DataFrame(schema={"id": pl.String})]
    for chunk in filter(len, rows.collect_batches(chunk_size=CHUNK)):
        fields = [json.loads(text) for text in chunk["fields"]]
        columns = {"id": encode(chunk["case_id"])}
        for role in TEXT_ROLES:
            is_json = chunk["json_columns"].list.contains(role)
            columns[role] = chunk[role].zip_with(is_json, encode(chunk[role]))
        columns |= {name: encode(row[name] for row in fields) for name in fields[0]}
        ids.append(chunk["case_id"])
        chunks.append(pl.DataFrame(columns))
    cells = pl.concat(chunks[1:] or chunks)
    absent = [own.name for own in cells if own.name in TEXT_ROLES and not own.count()]
    aliases = {name: role for role, name in suite.roles.items() if isinstance(name, str)}
    return Cases(pl.concat(ids), cells.drop(absent), aliases)


def content_hashes(case: Mapping[str, Any]) -> tuple[str, str]:
    """How a tombstone knows its case again: by its input or, where that is shared, by all of it."""
    whole = digest([case.get(role) for role in TEXT_ROLES], json.loads(case["fields"]))
    return digest(case.get("input")), whole
