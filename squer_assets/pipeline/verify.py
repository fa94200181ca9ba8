"""Check each revision's Parquet rows against its manifest and its JSONL file."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl
from pydantic_core import from_json

from squer_assets.lake.packs import current_generation
from squer_assets.lake.store import Lake, Row
from squer_assets.pipeline.commit import Commit
from squer_assets.pipeline.results_file import ANSWER_COLUMNS, SCORE_COLUMNS
from squer_assets.pipeline.snapshots import TEXT_ROLES

_NAMED = "run_id revision suite model dataset_version dataset_hash prompt_hash n_cases n_answers"
_PARTS = ("cases_part", "outputs_part", "scores_parts", "slices_part")
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def unreadable(lake: Lake) -> list[str]:
    """The damaged Parquet files, whether or not a revision names them: any breaks its readers."""
    faults, retired = [], current_generation(lake.root).retired
    for path in sorted(lake.root.glob("*/**/*.parquet")):
        if (name := path.relative_to(lake.root).as_posix()) not in retired:
            try:
                pl.scan_parquet(path, glob=False).collect_schema()
            except FileNotFoundError:
                pass  # it has been merged into another meanwhile
            except (OSError, pl.exceptions.PolarsError) as error:
                faults.append(f"{name}: it is damaged: {error}")
    return faults


def verify(lake: Lake, suite: str) -> tuple[int, list[str]]:
    """The number of revisions, and what is wrong with them."""
    # Listed first, so that a run which starts and ends meanwhile does not pass for a killed one.
    manifests = sorted((lake.root / "runs" / suite).glob("*/manifest-*.json"))
    try:
        commits = {entry["manifest_path"]: entry for entry in lake.rows("commits", suite)}
        tombstones = lake.read("tombstones", suite).collect()
        frozen = {None, *lake.read("snapshots", suite).collect()["cases_part"]}
    except (OSError, pl.exceptions.PolarsError) as error:
        return 0, [f"{suite}: its log cannot be read: {error}"]
    faults = []
    for path, entry in sorted(commits.items()):
        purged = set(tombstones.filter(dataset_version=entry["dataset_version"])["case_id"])
        if entry["cases_part"] not in frozen:
            faults.append(f"{path}: no snapshot names its cases, so `cases` lacks them")
        try:
            faults += [f"{path}: {fault}" for fault in _faults(lake, entry, purged)]
        except (OSError, ValueError, KeyError, pl.exceptions.PolarsError) as error:
            faults.append(f"{path}: a file is missing or damaged: {error}")
    # A run that was killed before its commit leaves a manifest too, but never an earlier one.
    for path in manifests:
        name = path.relative_to(lake.root).as_posix()
        if name not in commits:
            faults.append(f"{name}: no commit names it. If its run was killed, run it again")
    return len(commits), faults


def _faults(lake: Lake, entry: Commit, purged: Collection[str]) -> Iterator[str]:
    suite = entry["suite"]
    manifest = json.loads((lake.root / entry["manifest_path"]).read_text(encoding="utf-8"))
    if changed := [name for name in (*_NAMED.split(), *_PARTS) if manifest[name] != entry[name]]:
        yield f"it differs from its commit in {', '.join(changed)}"
    totals = lake.read("slices", suite, [entry["slices_part"]]).filter(slice="all").collect()
    names = list(next(iter(manifest["totals"]), totals.columns))
    if totals.select(names).to_dicts() != manifest["totals"]:
        yield "its totals are not those in `slices`"
    outputs = lake.read("outputs", suite, [entry["outputs_part"]])
    sums = _result_sums(lake, entry, purged)
    if (stated := entry["n_answers"] + entry["n_errors"]) != sums["lines"]:
        yield f"it counts {stated:,} answers, and {entry['results_path']} has {sums['lines']:,}"

    def rows(table: pl.LazyFrame, *columns: str) -> Iterator[tuple[Any, ...]]:
        kept = table.filter(~pl.col("case_id").is_in(purged)).select("case_id", *columns)
        return (row for chunk in kept.collect_batches() for row in chunk.iter_rows())

    # Sums of hashes compare two sets of rows in any order, and in no memory.
    scores = lake.read("scores", suite, entry["scores_parts"])
    stored = {
        "outputs": sum(map(hash, rows(outputs, "sample", *ANSWER_COLUMNS))),
        "scores": sum(map(hash, rows(scores, "sample", "metric", *SCORE_COLUMNS))),
    }
    if entry["cases_part"]:
        cases = rows(
            lake.read("cases", suite, [entry["cases_part"]]), *TEXT_ROLES, "fields", "json_columns"
        )
        stored["cases"] = sum(map(_stored_case, cases))
    for table, total in stored.items():
        if total != sums[table]:
            yield f"its rows in `{table}` are not those in {entry['results_path']}"


def _stored_case(row: tuple[Any, ...]) -> int:
    case_id, *texts, fields, is_json = row
    roles = [
        from_json(text) if role in (is_json or ()) else text
        for role, text in zip(TEXT_ROLES, texts, strict=True)
    ]
    return hash(_canonical([case_id, *roles, fields and from_json(fields)]))


def _result_sums(lake: Lake, entry: Commit, purged: Collection[str]) -> Counter[str]:
    sums = Counter[str]()
    with (lake.root / entry["results_path"]).open("rb") as file:
        for line in file:
            result: Row = from_json(line)
            sums["lines"] += 1
            if (case_id := result["case_id"]) in purged:
                continue
            key = case_id, result["sample"]
            sums["outputs"] += hash((*key, *map(result.get, ANSWER_COLUMNS)))
            for metric, score in result["scores"].items():
                sums["scores"] += hash((*key, metric, *map(score.get, SCORE_COLUMNS)))
            if result["sample"] == 0:
                sums["cases"] += hash(
                    _canonical([case_id, *map(result.get, (*TEXT_ROLES, "fields"))])
                )
    return sums
