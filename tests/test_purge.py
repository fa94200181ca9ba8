"""`squer purge` and `squer verify`."""

import json
import subprocess
import sys

import polars as pl
import pytest
from fake_service import completion, echo, failure
from helpers import numbered, until
from test_batch import BatchService

import squer_assets
from squer_assets.defs.instance import open_instance
from squer_assets.errors import SquerError
from squer_assets.lake import compaction
from squer_assets.lake.store import Lake
from squer_assets.pipeline import purge
from squer_assets.pipeline.baseline_file import load_baseline, save_baseline
from squer_assets.pipeline.runs import Runs, rescore
from squer_assets.pipeline.verify import unreadable, verify
from squer_assets.project import Project

WHERE = "fields->>'customer' = 'Zebulon'"


def holding(project, text):
    """The lake's files, Dagster's among them, in which the text is."""
    found = []
    for path in (project.root / "lakehouse").rglob("*"):
        if path.is_file():
            data = path.read_bytes()
            if path.suffix == ".parquet":
                data += pl.read_parquet(path).write_ndjson().encode()
            if text.lower().encode() in data.lower():
                found.append(path.relative_to(project.root / "lakehouse").as_posix())
    return found


def purge_here(project, where=WHERE):
    """Quicker than the command, since it leaves out Dagster's storage and the reports."""
    lake = Lake(project.root)
    purge.carry_out(lake, purge.traces_of(lake, where), lambda *_: None)


def runs_of(project):
    loaded = Project(project.root)
    return Runs(loaded, loaded.suite("qa"))


def reply(seen):
    if seen.body["model"] == "judge":  # it paraphrases, so only its key can find it
        about = "on zebulon" if "Zebulon" in seen.prompt else "on another"
        return completion(json.dumps({"reasons": about, "good": 4}))
    if "rejected" in seen.prompt:
        return failure(400, message=f"Cannot answer {seen.prompt}")
    return echo(seen, reasoning_content=seen.prompt)


@pytest.fixture
def rows(project, service):
    service.reply = reply
    project.models(
        m=service.model(), n=service.model(model="n"), judge=service.model(model="judge")
    )
    project.write("metrics/quality.yaml", "{version: 1.0.0, judge: judge, criteria: {good: x}}")
    shared = {"customer": "Other", "tags": "['a']", "home": {"at": 1}, "via": "provider_outputs"}
    rows = [row | shared for row in numbered(12)]
    for i, note in enumerate(("Zürich", "rejected")):
        rows[i] |= {"input": f"I am Zebulon, {note}. ANSWER: Zebulon's {i}", "customer": "Zebulon"}
        rows[i] |= {"tags": "['a', 'zebulon tag']", "home": {"at": 1, "of": "Zebulon M"}}
    slices = ["customer", "tags", "home"]
    project.suite(rows, models=["m", "n"], metrics=["exact_match", "quality"], slices=slices)
    return rows


def test_no_file_holds_the_text_afterwards_and_all_else_stays(project, service, rows):
    project.run(limit=12, status=3)
    project.run(status=3)
    compaction.compact(Lake(project.root))
    project.suite(version="1.1.0")
    project.run(status=3)
    project.suite(rows[:1], name="tried", metrics=[])
    project.run("tried", limit=1)
    kinds = {path.split("/")[0] for path in holding(project, "Zebulon")}
    assert kinds >= {
        "answers",
        "cases",
        "outputs",
        "scores",
        "slices",
        "runs",
        "reports",
        "dagster",
    }
    history = "from metric_history order by all"
    totals, files = project.sql(history), project.history_files()
    others = "from outputs where case_id not in ('c0', 'c1') order by all"
    kept = project.sql(others)

    assert "qa: 2 cases (c0, c1)" in project.cli("purge", "--where", WHERE, "--dry-run").stdout
    assert project.history_files() == files
    printed = project.cli("purge", "--where", WHERE, stdin=subprocess.DEVNULL).stdout
    assert "datasets/qa.jsonl" in printed
    assert "backups" in printed
    assert holding(project, "Zebulon") == []
    assert (project.sql(history), project.sql(others)) == (totals, kept)
    assert project.one("select count(distinct slice_value) from slices") == 4 + 3
    with open_instance(project.root) as instance:  # its names are not the customer's text
        events = [event for run in instance.get_runs() for event in instance.all_logs(run.run_id)]
    assert any("provider_outputs" in event.message for event in events)
    assert "Question 5" in (project.root / "lakehouse/reports/qa.html").read_text()
    assert project.one("select count(*) from tombstones") == 5
    assert "0 faults" in project.cli("verify").stdout

    project.cases([{**row, "added": 1} for row in rows])
    assert "qa.jsonl:1: this case has been purged" in project.refusal(suites="qa")
    project.cases(rows[2:])
    project.cli("bump", "qa")
    service.take()
    project.run("qa")
    project.run("qa@1.0.0")
    assert service.requests == []
    assert holding(project, "Zebulon") == []
    project.cli("verify")


def test_it_waits_for_no_run_and_reaches_a_killed_trials_journal(project, service, rows):
    project.models(m=service.model(concurrency=12))
    project.suite(models=["m"], metrics=[])
    service.reply = lambda seen: running.wait() and None if "11" in seen.prompt else echo(seen)
    running = project.start("run", "--limit", 12)
    until(lambda: len(service.requests) == 12)
    journals = (project.root / "lakehouse").glob
    until(lambda: sum(p.read_text().count("\n") for p in journals("answers/*/*.jsonl")) == 11)
    assert "run is in progress" in project.cli("purge", "--where", WHERE, "--yes", status=2).stderr
    running.kill()
    running.communicate()
    project.cli("purge", "--where", WHERE, "--yes")
    assert holding(project, "Zebulon") == []
    project.cases(rows[2:])
    project.suite(version="1.1.0")
    service.reply, service.requests = echo, []
    project.run()
    assert len(service.requests) == 1


def test_it_reaches_the_replies_of_a_reference_writer_that_was_stopped(served, service):
    service.reply = reply
    served.suite([{"input": text} for text in ("Zebulon", "kept", "rejected")], reference_model="m")
    with pytest.raises(SquerError, match="left to write"):
        served.run()
    written = pl.read_ndjson(served.root / "datasets/qa.references.jsonl")
    purge_here(served, "input = 'Zebulon'")
    assert served.one("select case_id from tombstones") in written["id"]
    assert holding(served, "Zebulon") == []
    assert any(path.startswith("answers") for path in holding(served, "kept"))


def test_a_batch_that_is_collected_afterwards_brings_nothing_back(project, service, rows):
    api = BatchService()
    service.reply = lambda seen: failure(401) if seen.path.endswith("/b0") else api(seen)
    project.models(m=service.model(batch=True))
    project.suite(models=["m"], metrics=[])
    assert squer_assets.run(project=project.root).exit_code == 3
    purge_here(project)
    service.reply = api
    project.suite(rows[2:], version="1.1.0")
    project.run()
    assert (api.sizes, holding(project, "Zebulon")) == ([12], [])


def test_a_rescored_run_counts_the_cases_that_are_left(project, rows):
    project.suite(models=["m"], metrics=["exact_match"], samples=2)
    project.run(status=3)
    paid = project.one("select input_tokens from runs")
    purge_here(project)
    project.suite(metrics=["contains"])
    entry = rescore(runs_of(project).last())
    names = ("n_cases", "n_answers", "n_errors", "input_tokens")
    assert [entry[name] for name in names] == [10, 20, 0, paid]
    assert verify(Lake(project.root), "qa") == (2, [])


def test_what_is_left_can_be_saved_and_a_suite_outlives_all_its_cases(served, tmp_path):
    served.suite(numbered(3))
    served.run()
    purge_here(served, "case_id = 'c0'")
    save_baseline(runs_of(served).current(), tmp_path / "saved")
    assert [case[0] for case in load_baseline(tmp_path / "saved")[0].cases] == ["c1", "c2"]
    purge_here(served, "true")
    served.suite(numbered(5)[3:], version="1.1.0")
    served.run()


def test_an_interrupted_purge_is_finished_by_the_next(project, rows, monkeypatch):
    project.run(status=3)
    monkeypatch.setattr(purge.erasure, "erase_results", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        purge_here(project)
    assert "interrupted" in project.cli("verify", status=1).stdout
    project.cli("purge", "--where", WHERE, "--yes")
    assert [path for path in holding(project, "Zebulon") if "dagster" not in path] == []
    project.cli("verify")


@pytest.mark.large
def test_purged_traffic_and_its_harvest_are_not_read_again(served):
    logged = [
        {"id": i, "timestamp": "2026-11-01", "input": text, "output": text, "customer": text[:7]}
        for i, text in enumerate(["Zebulon asks", "Another asks, fine", "A late one, fine"])
    ]
    served.write("datasets/live.yaml", "logs: logs/*\nmetrics: [contains: {text: fine}]")
    served.write("logs/a", "".join(json.dumps(row) + "\n" for row in logged[:2]))
    served.suite(numbered(1))
    served.cli("monitor")
    served.cli("harvest", "live", "qa")
    printed = served.cli("purge", "--where", WHERE, "--yes").stdout
    assert "logs/*" in printed
    assert "qa.harvested.jsonl" in printed
    next_day = {**logged[2], "id": 0, "timestamp": "2026-11-02"}
    served.write("logs/b", f"{json.dumps(logged[2])}\n{json.dumps(next_day)}\n")
    assert [row["n"] for row in served.json("monitor")] == [2, 1]
    assert holding(served, "Zebulon") == []


def test_a_column_is_found_in_each_of_its_spellings(project):
    project.models(m={"provider": "recorded"})
    for name, column in (("qa", "a/b id"), ("other", "A/B_ID")):
        rows = [
            {"input": who, "reference": "x", "output": who, column: who[0]}
            for who in ("Zebulon", "Kept")
        ]
        project.suite(rows, name)
    project.run(jobs=1)
    purge_here(project, """fields->>'$."a/b id"' = 'Z'""")
    assert holding(project, "Zebulon") == []
    assert project.column("select input from cases where input is not null") == ["Kept"] * 2


def test_an_id_that_another_customer_had_is_left_alone(project):
    project.models(m={"provider": "recorded"})
    row = {"id": 1, "input": "mine", "reference": "zebulon's class", "output": "x"}
    other = {**row, "id": 2, "input": "theirs", "reference": "x", "customer": "Other"}
    project.suite(
        [{**row, "customer": "Zebulone\u0301"}, other], metrics=["macro_f1"], slices=["customer"]
    )
    project.run()
    project.suite(version="1.1.0")
    project.run(limit=2)
    project.cases([{**other, "id": 1}])
    project.run()
    printed = project.cli("purge", "--where", "fields->>'customer' like 'Zeb%'", "--yes").stdout
    assert "leaves out: qa@1.1.0 1" in printed
    assert holding(project, "Zebulon") == []
    assert project.column("select input from cases order by 1") == ["theirs", "theirs", None]
    assert project.one("select count(output) from outputs") == 3
    assert project.run().outcomes[0].plan.is_unchanged
    project.cli("verify")


def test_a_condition_is_only_a_condition(served):
    served.suite(numbered(1))
    served.run()
    assert "customr" in served.cli("purge", "--where", "customr = 1", status=2).stderr
    served.cli("purge", "--where", "false; drop view cases", status=2)
    assert "No stored case" in served.cli("purge", "--where", "input = 'x'").stdout


def test_verify_names_each_kind_of_damage(served):
    served.suite(
        [{**row, "tags": ["a", {"b": 1.5}]} for row in numbered(4, wrong_every=2)], samples=2
    )
    served.run()
    lake = Lake(served.root)

    def edited(**values):
        return lambda path: pl.read_parquet(path).with_columns(**values).write_parquet(path)

    damages = {
        "scores/qa/*": (edited(value=pl.lit(1.0)), "rows in `scores`"),
        "outputs/qa/*": (edited(output=pl.lit(None, pl.String)), "rows in `outputs`"),
        "cases/qa/*": (edited(reference=pl.lit("0")), "rows in `cases`"),
        "slices/qa/*": (edited(value=pl.lit(0.9)), "totals"),
        "scores/qa/*t": (lambda path: path.write_bytes(path.read_bytes()[:99]), "damaged"),
        "outputs/qa/*t": (lambda path: path.unlink(), "missing"),
        "commits/qa/*": (lambda path: path.unlink(), "no commit names it"),
        "snapshots/qa/*": (lambda path: path.unlink(), "no snapshot names"),
        "runs/qa/*/results*": (lambda path: path.write_text(""), "results-1.jsonl"),
    }
    for pattern, (damage, cause) in damages.items():
        assert verify(lake, "qa") == (1, [])
        (path,) = lake.root.glob(pattern)
        whole = path.read_bytes()
        damage(path)
        assert cause in verify(lake, "qa")[1][0]
        path.write_bytes(whole)
    assert unreadable(lake) == []
    (path,) = lake.root.glob("answers/*/*.parquet")
    path.with_stem("torn").write_bytes(path.read_bytes()[:99])
    compaction.compact(lake)
    assert "torn.parquet: it is damaged" in served.cli("verify", status=1).stdout
    with pytest.raises(SquerError, match="squer verify"):
        purge_here(served, "true")
