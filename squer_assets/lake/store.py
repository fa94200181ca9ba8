"""Read and write the lake's parts. A part is written once, whole, and never changed."""

import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.files import locked, replacing, write_text
from squer_assets.hashing import digest
from squer_assets.lake.layout import FOLDER, FORMAT, TABLES, check_format

_TYPES: dict[str, Any] = {
    "text": pl.String,
    "int": pl.Int64,
    "float": pl.Float64,
    "bool": pl.Boolean,
    "time": pl.Datetime("us", "UTC"),
    "texts": pl.List(pl.String),
    "floats": pl.List(pl.Float64),
}


def schema(columns: Mapping[str, str]) -> pl.Schema:
    return pl.Schema({name: _TYPES[kind] for name, kind in columns.items()})


def scan(paths: Iterable[Path], columns: Mapping[str, str]) -> pl.LazyFrame:
    if found := list(paths):
        return pl.scan_parquet(found, glob=False, hive_partitioning=False)
    return pl.LazyFrame(schema=schema(columns))


def write_parquet(path: Path, rows: pl.LazyFrame) -> None:
    with replacing(path) as scratch:
        rows.sink_parquet(scratch, compression_level=1, row_group_size=50_000)


class Lake:
    def __init__(self, project_root: Path) -> None:
        self.root = project_root / FOLDER
        self.work = self.root / "work"  # locks and counters: nothing here is history
        check_format(self.root)

    def create(self) -> None:
        """DuckDB cannot read an empty glob, so each table starts with a file of no rows."""
        if check_format(self.root):
            return
        with self.lock("create"):
            for table, columns in TABLES.items():
                write_parquet(self.path(table, "-", "schema"), scan([], columns))
            write_text(self.root / ".gitignore", "*\n")
            write_text(self.root / "format.json", json.dumps({"format": FORMAT}) + "\n")

    def lock(self, *name: object) -> AbstractContextManager[None]:
        return locked(self.work / f"{digest(*name)}.lock")

    def path(self, table: str, suite: str, part: str) -> Path:
        return self.root / table / suite / f"{part}.parquet"

    def has(self, table: str, suite: str, part: str) -> bool:
        return self.path(table, suite, part).exists()

    def parts(self, table: str, suite: str, prefix: str = "") -> list[str]:
        return [path.stem for path in (self.root / table / suite).glob(f"{prefix}*.parquet")]

    def read(self, table: str, suite: str, parts: Iterable[str] | None = None) -> pl.LazyFrame:
        """The given parts, or else all of the suite's."""
        names = self.parts(table, suite) if parts is None else parts
        return scan((self.path(table, suite, part) for part in names), TABLES[table])

    def write(
        self, table: str, suite: str, part: str, rows: pl.LazyFrame, /, **constants: Any
    ) -> None:
        """Store `rows`. The table's other columns come from `constants`, or are null."""
        self.create()
        given, constants = rows.collect_schema(), {**constants, "part": part, "suite": suite}
        columns = [
            (pl.col(name) if name in given else pl.lit(constants.get(name))).cast(kind).alias(name)
            for name, kind in schema(TABLES[table]).items()
        ]
        write_parquet(
            self.path(table, suite, part), rows.with_columns(columns).select(*TABLES[table])
        )

    def append(self, table: str, row: Mapping[str, Any]) -> None:
        """Add one row to a log: `commits` or `snapshots`. This is what makes parts visible."""
        frame = pl.DataFrame([row], schema=schema(TABLES[table]))
        self.write(table, row["suite"], uuid.uuid4().hex, frame.drop("part").lazy())
