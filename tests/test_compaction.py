"""Compaction changes no row, whoever is reading, writing or being killed."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pytest
from helpers import numbered, until

import squer_assets
from squer_assets.lake import answers, catalog, compaction
from squer_assets.lake.store import Lake

VIEWS = ("runs", "cases", "outputs", "scores", "scores_history", "slices", "comparisons")
# Compacts, and is killed as it is about to rename or delete its Nth file.
KILLED = """
import os, sys, pathlib
from squer_assets.lake import compaction
from squer_assets.lake.store import Lake
left = int(sys.argv[1])
def watch(event, arguments):
    global left
    if event in ("os.rename", "os.remove") and os.path.exists(arguments[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
compaction.GRACE_SECONDS = 0
for _ in range(2):
    compaction.compact(Lake(pathlib.Path(".")))
"""


def everything(project):
    with squer_assets.connect(project.root) as lake:
        return {view: lake.sql(f"from {view} order by all").fetchall() for view in VIEWS}


@pytest.fixture
def filled(served):
    served.suite(numbered(20, wrong_every=3))
    served.suite(numbered(5), name="bare", metrics=[])
    served.run()
    served.suite(version="1.1.0", metrics=["exact_match", "token_f1"])
    served.run()
    return served


def add_run(lake, number):
    """As a run does it: parts first, and then the commit."""
    rows = [{"case_id": str(i), "value": 1.0} for i in range(10)]
    lake.write("scores", f"s{number % 3}", f"p{number}", rows, run_id=f"r{number}")
    entry = {"suite": f"s{number % 3}", "run_id": f"r{number}", "scores_parts": [f"p{number}"]}
    lake.append("commits", entry)


def test_every_view_and_command_is_the_same_afterwards(filled, service):
    before, diff = everything(filled), filled.json("diff", "qa", "--previous")
    lake = Lake(filled.root)
    assert "Packed" in filled.cli("compact").stdout
    assert everything(filled) == before
    compaction.sweep(lake.root, time.time() + 1)
    assert list(lake.root.glob("scores/qa/*")) == []
    assert everything(filled) == before
    assert filled.json("diff", "qa", "--previous") == diff
    service.take()
    assert all(outcome.plan.is_unchanged for outcome in filled.run().outcomes)
    filled.suite(metrics=["exact_match", "contains"])
    filled.run()
    assert service.requests == []
    assert filled.one("select count(*) from scores_history where is_superseded") == 20
    filled.cli("verify")


def test_it_needs_no_attention_and_files_stay_few(project, monkeypatch):
    lake = Lake(project.root)
    monkeypatch.setattr(catalog, "GRACE_SECONDS", 0)
    for number in range(150):
        add_run(lake, number)
        compaction.tidy(lake)
    assert project.one("select count(*), count(distinct run_id) from scores") == (1500, 150)
    assert len(list(lake.root.glob("scores/*/*.parquet"))) < compaction.DUE_AT


def test_the_reuse_store_is_merged_beside_a_reader_a_writer_and_a_kill(project, monkeypatch):
    store = answers.AnswerStore(lake := Lake(project.root), "model")
    keys = pl.Series([str(number) for number in range(9)])

    def found(rows):
        return sorted(rows.select("request_key", "output").collect().rows())

    for run, key in [*(("old", key) for key in keys[:8]), ("fresh", "0")]:
        with store.claim(pl.Series([key]), run, run) as (_, keep):
            keep({"request_key": key, "output": run})
    before, read_later = found(store.find(keys, None)), store.find(keys, None)
    assert before[:2] == [("0", "fresh"), ("1", "old")]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "unlink", lambda path, **_: path.suffix == ".parquet" and sys.exit())
        store.merge()
    assert len(list(store.folder.iterdir())) == 10
    assert found(store.find(keys, None)) == before
    with store.claim(keys, "late", None) as (todo, keep):
        keep({"request_key": todo.item(), "output": "late"})
        compaction.compact(lake)
    assert len(list(store.folder.iterdir())) == 2
    assert found(read_later) == before
    assert found(store.find(keys, None)) == [*before, ("8", "late")]
    assert found(store.find(keys[:1], "old")) == [("0", "old")]


def test_a_run_ends_with_it(filled, monkeypatch):
    sweeps = []
    for module in (catalog, compaction):
        monkeypatch.setattr(module, "sweep", lambda *_, by=module: sweeps.append(by))
    filled.suite(metrics=["contains"])
    filled.run()
    assert set(sweeps) == {catalog}
    monkeypatch.setattr(compaction, "DUE_AT", 1)
    filled.suite(version="1.2.0")
    filled.run()
    assert list((filled.root / "lakehouse").glob("scores/-packs/*.parquet"))
    assert filled.one("select count(*) from runs") == 4


def test_readers_see_whole_runs_beside_a_writer_and_a_compactor(project):
    lake, done, seen = Lake(project.root), threading.Event(), []
    add_run(lake, 0)
    query = "select count(*), count(distinct (run_id, case_id)), count(distinct run_id) from scores"
    held = squer_assets.connect(project.root)  # opened before any compaction, and never again

    def read():
        while not done.is_set():
            seen.append(held.execute(query).fetchall()[0])

    def compact():
        while not done.is_set():
            compaction.compact(lake)

    def has_caught_up(runs):
        is_packed = lake.index().filter(table="commits").collect().height == runs
        return (is_packed and seen and seen[-1][2] == runs) or any(w.done() for w in workers)

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work) for work in (read, compact)]
        try:
            for number in range(1, 120):
                add_run(lake, number)
                if number % 10 == 9:  # so neither falls far behind, however it is scheduled
                    until(partial(has_caught_up, number + 1))
        finally:
            done.set()
    assert [worker.exception() for worker in workers] == [None, None]
    assert [row for row in seen if not row[0] == row[1] == 10 * row[2]] == []
    assert seen == sorted(seen)
    assert len(set(seen)) >= 12
    compaction.sweep(lake.root, time.time() + 1)
    assert held.execute(query).fetchall() == [(1200, 1200, 120)]


def test_a_new_client_never_opens_a_retired_file(filled):
    before, lake = everything(filled), Lake(filled.root)
    filled.cli("compact")
    for path in lake.root.glob("*/qa/*.parquet"):
        path.write_bytes(b"")  # as if it were deleted between a query's listing and its reading
    with duckdb.connect(lake.root / "catalog.duckdb", read_only=True) as client:
        assert client.sql("from scores order by all").fetchall() == before["scores"]
    assert everything(filled) == before


@pytest.mark.large
def test_a_kill_at_any_step_loses_and_doubles_nothing(project):
    lake, query = Lake(project.root), "select count(*), count(distinct run_id) from scores"
    for step in range(1, 9):
        add_run(lake, step)
        killed = subprocess.run([sys.executable, "-c", KILLED, str(step)], cwd=project.root)
        assert killed.returncode == -9
        assert project.one(query) == (10 * step, step)
        assert sum(len(lake.rows("scores", suite)) for suite in lake.suites()) == 10 * step
    compaction.compact(lake)
    assert project.one(query) == (80, 8)
