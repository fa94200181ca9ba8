"""Take cases' text out of the lake's files. Rows keep their ids, their numbers and their order."""

import json
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import polars as pl

from squer_assets.files import replacing
from squer_assets.lake.compaction import sweep
from squer_assets.lake.layout import TABLES
from squer_assets.lake.store import Lake, scan, write_parquet

TEXT_COLUMNS = {
    "outputs": ("output", "data", "reasoning", "error"),
    "scores": ("reason",),
    "cases": ("input", "reference", "context", "fields"),
}
SLICED_TABLES = ("slices", "comparisons", "drift")
_ID_AT = ',"case_id":'  # a quote inside text is escaped, so this is the line's own key


def drop_leftovers(lake: Lake) -> None:
    """Retired files and killed processes' scratch files hold copies too."""
    sweep(lake, time.time())
    for scratch in lake.root.glob("*/**/.*.tmp"):
        scratch.unlink(missing_ok=True)


def _rewrite(lake: Lake, table: str, suite: str, chosen: pl.Expr, **values: pl.Expr) -> None:
    chosen &= pl.col("suite") == suite
    edits = {name: pl.when(chosen).then(new).otherwise(name) for name, new in values.items()}
    for path in lake.files(table, suite):
        rows = scan([path], TABLES[table])
        if rows.select(chosen.any()).collect().item():
            write_parquet(path, rows.with_columns(**edits))


def erase_text(lake: Lake, table: str, suite: str, ids: Collection[str]) -> None:
    nothing = dict.fromkeys(TEXT_COLUMNS[table], pl.lit(None))
    _rewrite(lake, table, suite, pl.col("case_id").is_in(ids), **nothing)


def rename_slices(lake: Lake, suite: str, names: Mapping[str, str]) -> None:
    value = pl.col("slice_value")
    for table in SLICED_TABLES:
        _rewrite(lake, table, suite, value.is_in(list(names)), slice_value=value.replace(names))


def _lines(path: Path, ids: Collection[str]) -> Iterator[tuple[str, bool]]:
    decoder = json.JSONDecoder()
    with path.open(encoding="utf-8", newline="\n") as file:
        for line in file:
            yield line, decoder.raw_decode(line, line.index(_ID_AT) + len(_ID_AT))[0] in ids


def erase_results(path: Path, ids: Collection[str]) -> None:
    if not any(is_chosen for _, is_chosen in _lines(path, ids)):
        return
    texts = {name for columns in TEXT_COLUMNS.values() for name in columns}
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for line, is_chosen in _lines(path, ids):
            if is_chosen:
                result = json.loads(line)
                result |= dict.fromkeys(texts.intersection(result))
                for score in result["scores"].values():
                    score["reason"] = None
                kept = {**result, "is_purged": True}
                line = json.dumps(kept, ensure_ascii=False, separators=(",", ":")) + "\n"
            file.write(line)


def erase_answers(path: Path, keys: Collection[str]) -> None:
    kept = pl.read_parquet(path, glob=False).filter(~pl.col("request_key").is_in(keys))
    write_parquet(path, kept.lazy())
