"""Merge small files, so that queries stay quick as runs pile up."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from squer_assets.files import locked, write_text
from squer_assets.lake.layout import INDEX, TABLES
from squer_assets.lake.packs import (
    PACKS,
    Generation,
    current_generation,
    generations,
    read_generation,
)
from squer_assets.lake.store import Lake, scan, schema, write_parquet

DUE_AT = 32  # loose commits
GRACE_SECONDS = 3600  # a retired file stays this long, for queries that have already listed it
SMALL_BYTES = 4 * 2**20  # a larger part is left as it is
PACK_BYTES = 32 * 2**20
PACK_PARTS = 2_000  # loose parts taken at a time
_GROUP_ROWS = 250_000
_PART = ["table", "suite", "part"]


def tidy(lake: Lake) -> None:
    """Compact if it is due and nobody else is at it. Each run ends with this."""
    with suppress(BlockingIOError), locked(lake.work / "compaction.lock", wait=False):
        sweep(lake, time.time() - GRACE_SECONDS)
        if sum(1 for _ in _loose(lake, "commits", current_generation(lake.root))) >= DUE_AT:
            _pack(lake)


def compact(lake: Lake) -> int:
    """Pack every small part. Returns how many there were."""
    lake.create()
    with lake.in_use(), locked(lake.work / "compaction.lock"):
        sweep(lake, time.time() - GRACE_SECONDS)
        return sum(iter(lambda: _pack(lake), 0))


def _loose(lake: Lake, table: str, generation: Generation) -> Iterator[tuple[str, os.stat_result]]:
    for path in (lake.root / table).glob("[!-]*/*.parquet"):
        name = f"{table}/{path.parent.name}/{path.name}"
        if name not in generation.retired and (facts := path.stat()).st_size < SMALL_BYTES:
            yield name, facts


def _pack(lake: Lake) -> int:
    """One generation, with at most one new pack for each table."""
    old, index = current_generation(lake.root), lake.index().collect()
    sources, written = dict[str, list[str]](), dict[str, float]()
    for table in TABLES:
        files, size = list[str](), 0
        for name, facts in sorted(_loose(lake, table, old), key=lambda file: file[1].st_mtime):
            if size < PACK_BYTES and len(files) < PACK_PARTS:
                files.append(name)
                size += facts.st_size
                written[name] = facts.st_mtime
        # A pack is merged into one of about its size or more, so a row is copied a few times only.
        packs = index.filter(pl.col("rows") > 0, table=table)["file"].unique()
        for other, name in sorted(((lake.root / name).stat().st_size, name) for name in packs):
            if files and other <= max(2 * size, 2**20) and size + other <= PACK_BYTES:
                files.append(name)
                size += other
        if files:
            sources[table] = files
    if sources:
        _publish(lake, sources, written)
    return len(written)


def _publish(lake: Lake, sources: Mapping[str, list[str]], written: Mapping[str, float]) -> None:
    """A generation in which each table's `sources` are one pack. `written` dates the loose ones."""
    old, index = current_generation(lake.root), lake.index().collect()
    replaced = [name for files in sources.values() for name in files]
    still_there = (name for name in old.retired if (lake.root / name).exists())
    retired = frozenset([*still_there, *replaced, old.file("json"), old.file("parquet")])
    new = Generation(old.number + 1, time.time(), retired)
    known = index.select(*_PART, "written_at")
    loose = [(*name.removesuffix(".parquet").split("/"), at) for name, at in written.items()]
    times = pl.concat([known, pl.DataFrame(loose, known.schema, orient="row")])
    times = times.unique(_PART, keep="first")
    entries = [index.filter(~pl.col("file").is_in(replaced))]
    for table in sources:
        again = {f"{table}/{s}/{p}.parquet" for s, p in known.filter(table=table)[:, 1:3].rows()}
        files = [lake.root / name for name in sources[table] if name not in again]
        rows = scan(files, TABLES[table]).collect()
        places = _write_pack(lake.root / new.pack(table), rows).with_columns(
            table=pl.lit(table), file=pl.lit(new.pack(table))
        )
        entries.append(places.join(times, _PART).select(*INDEX))
    # A part without rows is in no pack.
    empty = times.join(pl.concat(entry.select(_PART) for entry in entries), _PART, "anti")
    entries.append(empty.with_columns(file=pl.lit(""), offset=0, rows=0).select(*INDEX))
    whole = pl.concat(entry.cast(schema(INDEX)) for entry in entries).sort("suite", "table")
    write_parquet(lake.root / new.file("parquet"), whole.lazy())
    write_text(lake.root / new.file("json"), new.to_json())


def _write_pack(path: Path, rows: pl.DataFrame) -> pl.DataFrame:
    """Sorted by suite and part, so that a query for one skips the rest. Returns each's place."""
    runs = rows.select(run=pl.struct("suite", "part").rle()).unnest("run").unnest("value")
    start = pl.col("len").cum_sum() - pl.col("len")
    runs = runs.with_columns(offset=start).sort("suite", "part")
    pieces = [rows.slice(offset, length) for offset, length in runs.select("offset", "len").rows()]
    if pieces:
        write_parquet(path, pl.concat(pieces).lazy(), _GROUP_ROWS)
    return runs.select("suite", "part", offset=start, rows="len")


def sweep(lake: Lake, before: float) -> None:
    """Delete the files that were retired before that time. The caller holds the lock."""
    published = (read_generation(path) for path in generations(lake.root))
    if expired := next((each for each in published if each.published_at <= before), None):
        for name in expired.retired:
            (lake.root / name).unlink(missing_ok=True)
    unpublished = f"{current_generation(lake.root).number + 1:08}.parquet"
    for name in (".*.tmp", unpublished):  # what a compaction that was killed has left
        for path in lake.root.glob(f"*/{PACKS}/{name}"):
            path.unlink()
