"""Merge small files, so that queries stay quick as runs pile up."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import polars as pl

from squer_assets.files import write_text
from squer_assets.lake.answers import answer_stores
from squer_assets.lake.catalog import connect
from squer_assets.lake.layout import INDEX, TABLES
from squer_assets.lake.packs import (
    GRACE_SECONDS,
    Generation,
    compaction_lock,
    current_generation,
    sweep,
)
from squer_assets.lake.store import Lake, scan, schema, write_parquet

DUE_AT = 32  # loose commits
SMALL_BYTES = 4 * 2**20  # a larger part is left as it is
PACK_BYTES, PACK_ROWS = 32 * 2**20, 1_500_000  # a pack is put together in memory
PACK_PARTS = 2_000  # loose parts taken at a time
_GROUP_ROWS = 250_000


def tidy(lake: Lake) -> None:
    """Compact if it is due and nobody else is at it. Each run ends with this."""
    with lake.in_use(), suppress(BlockingIOError), compaction_lock(lake.root, wait=False):
        if sum(1 for _ in _loose(lake, "commits", current_generation(lake.root))) >= DUE_AT:
            _pack(lake)
            connect(lake.root.parent).close()


def compact(lake: Lake) -> int:
    """Pack every small part. Returns how many there were."""
    lake.create()
    with lake.in_use(), compaction_lock(lake.root):
        packed = sum(iter(lambda: _pack(lake), 0))
    connect(lake.root.parent).close()
    return packed


def _loose(lake: Lake, table: str, generation: Generation) -> Iterator[tuple[str, os.stat_result]]:
    for path in (lake.root / table).glob("[!-]*/*.parquet"):
        name = f"{table}/{path.parent.name}/{path.name}"
        if name not in generation.retired and (facts := path.stat()).st_size < SMALL_BYTES:
            yield name, facts


def _pack(lake: Lake) -> int:
    """Publish one generation, with at most one new pack for each table. Returns the parts taken."""
    sweep(lake.root, time.time() - GRACE_SECONDS)  # a killed compaction may have left a pack
    for store in answer_stores(lake):
        with suppress(pl.exceptions.PolarsError):  # one model's damaged file must not stop all runs
            store.merge()
    old, index = current_generation(lake.root), lake.index().collect()
    replaced, entries, taken = set[str](), [], 0
    for table in TABLES:
        packed = index.filter(table=table)
        if (loose := _loose_entries(lake, table, old)).is_empty():
            entries.append(packed)
            continue
        merged = packed.filter(pl.col("file").is_in(_packs_to_merge(lake, packed, loose)))
        # A loose part that is already packed was written twice, and is the same both times.
        moving = pl.concat([merged, loose.join(packed, ["suite", "part"], "anti")])
        entries += [packed.join(merged, "file", "anti"), _write_pack(lake, table, old, moving)]
        replaced.update(merged["file"], loose["file"])
        taken += len(loose)
    if taken:
        lingering = (name for name in old.retired if (lake.root / name).exists())
        retired = frozenset([*lingering, *replaced, old.file("json"), old.file("parquet")])
        new = Generation(old.number + 1, time.time(), retired)
        write_parquet(lake.root / new.file("parquet"), pl.concat(entries).sort("suite").lazy())
        write_text(lake.root / new.file("json"), new.to_json())
    return taken


def _loose_entries(lake: Lake, table: str, generation: Generation) -> pl.DataFrame:
    """The oldest loose parts that fit in a pack, as rows of the index."""
    entries, rows, size = list[tuple[object, ...]](), 0, 0
    for name, facts in sorted(_loose(lake, table, generation), key=lambda file: file[1].st_mtime):
        if size >= PACK_BYTES or rows >= PACK_ROWS or len(entries) >= PACK_PARTS:
            break
        own = scan([lake.root / name], TABLES[table]).select(pl.len()).collect().item()
        entries.append((*name.removesuffix(".parquet").split("/"), name, 0, own, facts.st_mtime))
        rows, size = rows + own, size + facts.st_size
    return pl.DataFrame(entries, schema(INDEX), orient="row")


def _packs_to_merge(lake: Lake, packed: pl.DataFrame, loose: pl.DataFrame) -> list[str]:
    """Those of about the new pack's size or less, so that a row is copied only a few times."""
    rows, size = (
        int(loose["rows"].sum()),
        sum((lake.root / f).stat().st_size for f in loose["file"]),
    )
    packs = packed.filter(pl.col("rows") > 0).group_by("file").agg(pl.sum("rows")).sort("rows")
    chosen = []
    for name, other in packs.rows():
        size += (lake.root / name).stat().st_size
        if other > max(2 * rows, _GROUP_ROWS) or rows + other > PACK_ROWS or size > PACK_BYTES:
            break
        chosen.append(name)
        rows += other
    return chosen


def _write_pack(lake: Lake, table: str, old: Generation, entries: pl.DataFrame) -> pl.DataFrame:
    """Sorted by suite and part, so that a query for one skips the rest. Returns the new entries."""
    pack, entries = replace(old, number=old.number + 1).pack(table), entries.sort("suite", "part")
    held = {name: pl.read_parquet(lake.root / name, glob=False) for name in set(entries["file"])}
    pieces = [held[name].slice(*span) for name, *span in entries["file", "offset", "rows"].rows()]
    if entries["rows"].sum():
        write_parquet(lake.root / pack, pl.concat(pieces).lazy(), _GROUP_ROWS)
    rows = pl.col("rows")  # a part without any is in no file
    return entries.with_columns(
        file=pl.when(rows > 0).then(pl.lit(pack)).otherwise(pl.lit("")),
        offset=rows.cum_sum() - rows,
    )
