"""Read and write the lake's parts. A part is written once, whole, and never changed."""

import json
import socket
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from squer_assets.files import locked, replacing, write_text
from squer_assets.hashing import digest
from squer_assets.lake.layout import FOLDER, FORMAT, INDEX, TABLES, check_format
from squer_assets.lake.packs import current_generation

Row = dict[str, Any]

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


def write_parquet(path: Path, rows: pl.LazyFrame, group_rows: int = 50_000) -> None:
    with replacing(path) as scratch:
        rows.sink_parquet(scratch, compression_level=1, row_group_size=group_rows)


class Place(NamedTuple):
    file: str
    offset: int
    rows: int
    written_at: float


@lru_cache(maxsize=8)
def _places(index: Path, published_at: float, suite: str) -> dict[str, dict[str, Place]]:
    places: dict[str, dict[str, Place]] = {}
    own = scan([index], INDEX).filter(suite=suite).drop("suite").collect()
    for table, part, *place in own.iter_rows():
        places.setdefault(table, {})[part] = Place(*place)
    return places


class Lake:
    def __init__(self, project_root: Path) -> None:
        self.root = project_root / FOLDER
        self.work = self.root / "work"  # locks and counters: nothing here is history
        check_format(self.root)

    def create(self) -> None:
        """Start the lake, or add what one of format 1 lacks.

        DuckDB cannot read an empty glob, so each table starts with a file of no rows.
        """
        if check_format(self.root):
            return
        with self.lock("create"):
            for table, columns in TABLES.items():
                if not (path := self.path(table, "-", "schema")).exists():
                    write_parquet(path, scan([], columns))
            generation = current_generation(self.root)
            write_text(self.root / generation.file("json"), generation.to_json())
            write_text(self.root / ".gitignore", "*\n")
            facts = {"format": FORMAT, "id": self._id(uuid.uuid4().hex[:12])}
            write_text(self.root / "format.json", json.dumps(facts) + "\n")

    def _id(self, if_new: str) -> str:
        """Blank in a lake that began in format 1, whose payers are named without it."""
        try:
            return str(json.loads((self.root / "format.json").read_text()).get("id", ""))
        except FileNotFoundError:
            return if_new

    def payer(self, name: str) -> str:
        """Whom answers are booked to. They may be cached for another lake, whose run ids repeat."""
        return name and f"{name} {self._id('new')}".rstrip()

    def lock(self, *name: object) -> AbstractContextManager[None]:
        return locked(self.work / f"{digest(*name)}.lock")

    def local_model_lock(self) -> AbstractContextManager[None]:
        """A local model takes all cores and much memory, so a machine runs one at a time."""
        return self.lock("local model", socket.gethostname())

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Held by all that store text. A purge holds it `alone`, or gets a BlockingIOError."""
        lock = locked(self.work / "use.lock", shared=not alone, wait=not alone)
        return lock if self.root.exists() else nullcontext()

    def path(self, table: str, suite: str, part: str) -> Path:
        return self.root / table / suite / f"{part}.parquet"

    def index(self) -> pl.LazyFrame:
        generation = current_generation(self.root)
        return scan([self.root / generation.file("parquet")] * bool(generation.number), INDEX)

    def _packed(self, table: str, suite: str) -> Mapping[str, Place]:
        if not (generation := current_generation(self.root)).number:
            return {}
        index = self.root / generation.file("parquet")
        return _places(index, generation.published_at, suite).get(table, {})

    def has(self, table: str, suite: str, part: str) -> bool:
        return self.path(table, suite, part).exists() or part in self._packed(table, suite)

    def parts(self, table: str, suite: str, prefix: str = "") -> list[str]:
        loose = [path.stem for path in (self.root / table / suite).glob("*.parquet")]
        return [part for part in {*loose, *self._packed(table, suite)} if part.startswith(prefix)]

    def files(self, table: str, suite: str) -> list[Path]:
        """All that may hold the suite's rows."""
        packs = {
            self.root / place.file for place in self._packed(table, suite).values() if place.rows
        }
        return sorted([*packs, *(self.root / table / suite).glob("*.parquet")])

    def suites(self) -> list[str]:
        """All that have rows, whether or not the project still has their files."""
        folders = {path.name for table in TABLES for path in (self.root / table).glob("[!-.]*")}
        return sorted(folders | set(self.index().select("suite").unique().collect().to_series()))

    def written_at(self, table: str, suite: str, part: str) -> float:
        place = self._packed(table, suite).get(part)
        return place.written_at if place else self.path(table, suite, part).stat().st_mtime

    def read(self, table: str, suite: str, parts: Iterable[str] | None = None) -> pl.LazyFrame:
        """The given parts, or else all of the suite's. Each part's rows are in their order."""
        names = self.parts(table, suite) if parts is None else list(parts)
        packed, columns = self._packed(table, suite), TABLES[table]
        frames = [scan((self.path(table, suite, p) for p in names if p not in packed), columns)]
        places = sorted(packed[name] for name in names if name in packed and packed[name].rows)
        for file, group in groupby(places, lambda place: place.file):
            own = list(group)
            span = own[-1].offset + own[-1].rows - own[0].offset
            rows = scan([self.root / file], columns).slice(own[0].offset, span)
            is_whole = span == sum(place.rows for place in own)
            frames.append(rows if is_whole else rows.filter(pl.col("part").is_in(names)))
        return pl.concat(frames) if places else frames[0]

    def rows(self, table: str, suite: str, parts: Iterable[str] | None = None) -> list[Row]:
        return self.read(table, suite, parts).collect().to_dicts()

    def write(
        self,
        table: str,
        suite: str,
        part: str,
        rows: pl.LazyFrame | list[Row],
        group_rows: int = 50_000,
        /,
        **constants: Any,
    ) -> None:
        """Store `rows`. The table's other columns come from `constants`, or are null."""
        self.create()
        constants = {**constants, "part": part, "suite": suite}
        if isinstance(rows, list):
            own = {name: kind for name, kind in TABLES[table].items() if name not in constants}
            rows = pl.from_dicts(rows, schema=schema(own)).lazy()
        given = rows.collect_schema()
        columns = [
            (pl.col(name) if name in given else pl.lit(constants.get(name))).cast(kind).alias(name)
            for name, kind in schema(TABLES[table]).items()
        ]
        write_parquet(
            self.path(table, suite, part),
            rows.with_columns(columns).select(*TABLES[table]),
            group_rows,
        )

    def append(self, table: str, row: Row) -> None:
        """Add one row to a log: `commits` or `snapshots`. This is what makes parts visible."""
        self.write(table, row["suite"], uuid.uuid4().hex, [row])
