"""Queries and a new run on a lake with years of history: 5,000 runs and 50 million scores.

The first run is real. The others are copies under new ids and times, written part by
part as runs write them, with the compaction that each run ends with.
"""

import json
import random
import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from harness import SHARED, SQUER, mock_server, timed

import squer_assets
from squer_assets.lake import catalog, compaction
from squer_assets.lake.store import Lake, write_parquet

RUNS, SUITES, MODELS, CASES = 5_000, 50, 10, 5_000
QUERIES = {
    "leaderboard": "from leaderboard",
    "one suite's history": "from metric_history where suite = 'suite7'",
    "one run's scores": "select case_id, metric, value from scores where run_id = '{run_id}'",
    "a scan of all scores": "select metric, count(*), avg(value) from scores group by metric",
}


def new_project(root: Path, url: str) -> None:
    (root / "datasets").mkdir(parents=True)
    (root / "providers").mkdir()
    texts = pl.read_ndjson(next(SHARED.glob("data/gsm8k/*.jsonl")))["question"]
    rows = [
        {"id": i, "input": f"{texts[i % len(texts)]} ANSWER: {i}", "reference": str(i - i % 3)}
        | {"language": ["en", "de", "fr", "ar"][i % 4]}
        for i in range(CASES)
    ]
    pl.DataFrame(rows).write_ndjson(root / "datasets/cases.jsonl")
    suite = {"version": "1.0.0", "cases": "cases.jsonl", "models": ["m"], "slices": ["language"]}
    suite["metrics"] = ["exact_match", "token_f1"]
    (root / "datasets/suite0.yaml").write_text(json.dumps(suite))
    model = {"provider": "openai", "model": "m", "base_url": url}
    (root / "providers/models.yaml").write_text(json.dumps({"m": model}))


def add_history(root: Path) -> None:
    lake, draw = Lake(root), np.random.default_rng(0)
    tables = ("outputs", "scores", "slices", "commits")
    first = {table: lake.read(table, "suite0").collect() for table in tables}
    (entry,) = first["commits"].to_dicts()
    (answers,) = (lake.root / "answers").glob("*/*.parquet")
    stored, manifest = pl.read_parquet(answers), (lake.root / entry["manifest_path"]).read_text()
    compaction.GRACE_SECONDS = catalog.GRACE_SECONDS = 0  # as if the runs were hours apart
    for n in range(1, RUNS):
        suite, model = f"suite{n % SUITES}", f"old{n // SUITES % MODELS}"
        run_id, when = f"{draw.bytes(6).hex()}-1", entry["asked_at"] - timedelta(hours=RUNS - n)

        def renamed(value, run_id=run_id):
            if isinstance(value, list):
                return list(map(renamed, value))
            return value.replace(entry["run_id"], run_id) if isinstance(value, str) else value

        for table in tables[:3]:
            for (part,), rows in first[table].partition_by("part", as_dict=True).items():
                if table == "scores":
                    noise = draw.integers(20, size=len(rows)) / draw.integers(20, 40, len(rows))
                    rows = rows.with_columns(value=noise)
                own = rows.drop("part", "suite", "run_id", "model").lazy()
                lake.write(table, suite, renamed(part), own, run_id=run_id, model=model)
        times = dict.fromkeys(("started_at", "asked_at", "committed_at"), when)
        commit = {name: renamed(value) for name, value in entry.items()}
        path = commit["manifest_path"] = commit["manifest_path"].replace("suite0", suite)
        lake.append("commits", commit | times | {"suite": suite, "model": model})
        (lake.root / path).parent.mkdir(parents=True)
        (lake.root / path).write_text(renamed(manifest))
        if n % MODELS == 0:  # the timed model has answered a tenth of all runs
            keys = [draw.bytes(16).hex() for _ in range(CASES)]
            rows = stored.with_columns(request_key=pl.Series(keys)).lazy()
            write_parquet(answers.with_stem(f"old{n}"), rows)
        compaction.tidy(lake)


def time_queries(root: Path) -> None:
    with squer_assets.connect(root) as lake:
        runs = [run_id for (run_id,) in lake.sql("select run_id from runs order by 1").fetchall()]
        (scores,) = lake.sql("select count(*) from scores").fetchall()[0]
        print(f"{len(runs):,} runs, {scores:,} scores")
    for name, query in QUERIES.items():
        seconds = []
        for run_id in random.Random(0).sample(runs, 5):
            with duckdb.connect(root / "lakehouse/catalog.duckdb", read_only=True) as client:
                started = time.perf_counter()
                client.execute(query.format(run_id=run_id)).fetchall()
                seconds.append(time.perf_counter() - started)
        print(f"{name}: {np.median(seconds) * 1000:.0f} ms")


def time_new_run(root: Path, turn: int) -> float:
    """A new version and prompt. With history, the run is also compared with the previous one."""
    path, changes = (
        root / "datasets/suite0.yaml",
        {"version": f"1.{turn + 1}.0", "system": f"Turn {turn}."},
    )
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return timed([SQUER, "run"], root).seconds


def main(folder: Path) -> None:
    with mock_server() as url:
        full, empty = folder / "full", folder / "empty"
        new_project(full, url)
        timed([SQUER, "run"], full)
        add_history(full)
        time_queries(full)
        pairs = []
        for turn in range(5):
            shutil.rmtree(empty, ignore_errors=True)
            new_project(empty, url)
            pairs.append([time_new_run(root, turn) for root in (empty, full)])
        before, after = np.median(pairs, axis=0)
        print(f"a new run: {after:.2f} s; on an empty lake, {before:.2f} s: {after / before:.2f}×")


if __name__ == "__main__":
    if sys.argv[1:]:  # a folder to keep the lake in
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
