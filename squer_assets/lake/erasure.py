"""Take cases' text out of the lake's files. Rows keep their ids, their numbers and their order."""

import json
import math
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import polars as pl

from squer_assets.files import replacing, write_text
from squer_assets.lake.layout import TABLES
from squer_assets.lake.packs import compaction_lock, sweep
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
    with compaction_lock(lake.root):
        sweep(lake.root, math.inf)
        shutil.rmtree(lake.work / "spill", ignore_errors=True)
    for scratch in lake.root.glob("*/**/.*.tmp"):
        scratch.unlink(missing_ok=True)


def _rewrite(lake: Lake, table: str, suite: str, chosen: pl.Expr, **values: pl.Expr) -> None:
    chosen &= pl.col("suite") == suite
    edits = {name: pl.when(chosen).then(new).otherwise(name) for name, new in values.items()}
    for path in lake.files(table, suite):
        rows = scan([path], TABLES[table])
        if rows.select(chosen.any()).collect().item():
            write_parquet(path, rows.with_columns(**edits))


def scope_of(table: str) -> str:
    """An id means one case only within a run, or a dataset hash: trials share a version."""
    return "dataset_hash" if table == "cases" else "run_id"


def erase_text(lake: Lake, table: str, suite: str, ids: Mapping[str, Collection[str]]) -> None:
    """`ids` has the cases' ids for each dataset hash and each run."""
    keys = [f"{scope} {case_id}" for scope, own in ids.items() for case_id in own]
    chosen = pl.concat_str(scope_of(table), "case_id", separator=" ").is_in(keys)
    _rewrite(lake, table, suite, chosen, **dict.fromkeys(TEXT_COLUMNS[table], pl.lit(None)))


def rename(lake: Lake, suite: str, names: Mapping[str, str]) -> None:
    """Slices' values and classes."""
    value, row = pl.col("slice_value"), pl.col("row")
    classes = {f'"class": {json.dumps(old)}': f'"class": "{new}"' for old, new in names.items()}
    _rewrite(
        lake,
        "details",
        suite,
        row.str.contains_any(list(classes)),
        row=row.str.replace_many(classes),
    )
    for table in SLICED_TABLES:
        _rewrite(lake, table, suite, value.is_in(list(names)), slice_value=value.replace(names))


def _lines(path: Path, ids: Collection[str]) -> Iterator[tuple[str, bool]]:
    decoder = json.JSONDecoder()
    with path.open(encoding="utf-8", newline="\n") as file:
        for line in file:
            yield line, decoder.raw_decode(line, line.index(_ID_AT) + len(_ID_AT))[0] in ids


def erase_results(path: Path, ids: Collection[str]) -> None:
    if not ids or not any(is_chosen for _, is_chosen in _lines(path, ids)):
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
    if path.suffix == ".json":  # a batch's note: only the answers that it lists are collected
        note = json.loads(path.read_text())
        note["keys"] = [key for key in note["keys"] if key not in keys]
        return write_text(path, json.dumps(note))
    kept = pl.read_parquet(path, glob=False).filter(~pl.col("request_key").is_in(keys))
    write_parquet(path, kept.lazy())
