"""The lake under several processes, moves and plain clients."""

import json
import shutil
import subprocess
import sys
import threading

import duckdb
import pytest
from fake_service import completion, echo
from helpers import Workspace, numbered, until

import squer_assets

CONTRACT = {
    "runs": "run_id suite dataset_version dataset_hash model model_version prompt_hash git_commit "
    "started_at is_latest is_current cost_usd spent_usd latency_p95_ms",
    "cases": "suite dataset_version dataset_hash case_id input reference context fields",
    "outputs": "run_id suite model case_id sample status output data model_version latency_ms "
    "input_tokens output_tokens cost_usd spent_usd",
    "scores": "run_id suite dataset_version dataset_hash model model_version prompt_hash "
    "temperature seed case_id sample metric metric_version judge_version judge_model value status "
    "reason",
    "slices": "run_id suite model metric slice slice_value n coverage value ci_low ci_high method",
    "comparisons": "run_id baseline_run_id suite model metric slice slice_value n delta ci_low "
    "ci_high p_value p_adjusted verdict",
}


def test_an_empty_lake_has_the_contracts_views(project):
    for view, columns in CONTRACT.items():
        assert project.sql(f"select {', '.join(columns.split())} from {view}") == []


@pytest.mark.large
def test_eight_cells_at_once_while_the_catalog_is_held(project, service):
    all_eight = threading.Barrier(8, timeout=120)  # a request is answered only with seven others
    service.reply = lambda seen: (all_eight.wait(), echo(seen))[1]
    project.models(**{m: service.model(model=m, concurrency=1) for m in "abcd"})
    for name in ("one", "two"):
        rows = [{**row, "input": name + row["input"]} for row in numbered(30)]
        project.suite(rows, name=name, models=list("abcd"))
    project.cli("sql", "select 1")
    with duckdb.connect(project.root / "lakehouse/catalog.duckdb") as held:
        project.cli("run", "--jobs", 8)
        counts = "select count(*), count(distinct (run_id, case_id)), sum(value) from scores"
        assert held.execute(counts).fetchall() == [(240, 240, 240)]
        assert len(project.json("sql", "from leaderboard")) == 8
    assert len(service.requests) == 240


def test_processes_that_need_the_same_answers_pay_once(project, mock):
    server = mock("--latency-ms", 100)
    project.models(m=server.model(concurrency=4), alias={"extends": "m"})
    project.suite(numbered(60), models=["m", "alias"])
    project.suite(numbered(70), name="wider")
    rival = project.start("run", "qa")
    project.cli("run")
    rival.communicate()
    assert rival.returncode == 0
    assert server.stats["requests"] == 70
    assert project.one("select count(*), count(distinct run_id) from scores") == (190, 3)


def test_a_reader_sees_each_revision_whole(project):
    project.models(m={"provider": "recorded"})
    project.suite([{"id": i, "reference": "a", "output": "a"} for i in range(50)])
    project.run()
    seen, done = set(), threading.Event()

    def read():
        with squer_assets.connect(project.root) as lake:
            while not done.is_set():
                seen.update(lake.execute("select count(*) from scores").fetchall())

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    until(lambda: seen)
    for turn in range(4):
        names = [{"exact_match": {"name": f"m{turn}{i}"}} for i in range(3)]
        project.suite(metrics=names)
        project.run()
    until(lambda: (150,) in seen)
    done.set()
    reader.join()
    assert seen == {(50,), (150,)}


def test_a_moved_project_still_answers_and_reuses(served, service, tmp_path):
    served.suite(numbered(3))
    served.run()
    moved = Workspace(shutil.move(served.root, tmp_path / "it's [moved] *a=1 é"))
    assert moved.json("sql", "select count(*) as n from score_lineage") == [{"n": 3}]
    moved.suite(version="1.1.0")
    assert "warning" not in moved.cli("run").stderr
    assert len(service.requests) == 3
    assert not served.root.exists()
    client = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql('from scores').shape[0])"
    catalog = moved.root / "lakehouse/catalog.duckdb"
    assert subprocess.check_output([sys.executable, "-c", client, catalog], cwd="/") == b"6\n"


def test_each_line_of_a_runs_file_stands_alone(served, service):
    service.reply = lambda _: completion('Line "one"\r\n\u2028two\\')
    served.suite(
        [{"input": "q", "reference": ["two", "x"], 'a "key"': {"b": 1}}], metrics=["contains"]
    )
    served.run()
    manifest_path, results_path = served.one("select manifest_path, results_path from runs")
    manifest = json.loads((served.root / "lakehouse" / manifest_path).read_text())
    line = json.loads((served.root / "lakehouse" / results_path).read_text())
    assert (line["input"], line["reference"], line["fields"]) == (
        "q",
        ["two", "x"],
        {'a "key"': {"b": 1}},
    )
    assert line["output"] == served.one("select output from outputs") == 'Line "one"\r\n\u2028two\\'
    assert line["scores"]["contains"]["value"] == manifest["totals"][0]["value"] == 1
    for name in ("run_id", "dataset_hash", "prompt_hash", "model_version"):
        assert line[name] == manifest[name] == served.one(f"select {name} from scores")


def test_a_lake_of_a_later_format_is_refused(served):
    served.suite(numbered(1))
    served.write("lakehouse/format.json", '{"format": 99}')
    assert "format 99" in served.refusal()
    with pytest.raises(squer_assets.InputError, match="Upgrade"):
        served.sql("from runs")


def test_own_sql_models_become_views_and_a_broken_one_stops_no_other(project):
    project.write(
        "dbt_like_sql/a.sql", "-- {{ ref('gone') }}\nselect n + 1 as n from {{ ref('b') }};"
    )
    project.write("dbt_like_sql/b.sql", "select count(*) as n from {{ ref('runs') }}")
    project.write("dbt_like_sql/loop.sql", "from {{ ref('loop') }}")
    project.write("dbt_like_sql/typo.sql", "from {{ ref('scors') }}")
    project.write("dbt_like_sql/wrong.sql", "select nothing from runs")
    assert project.one("from a") == 1
    for name, cause in {
        "loop": "a cycle",
        "typo": "did you mean 'scores'",
        "wrong": "nothing",
    }.items():
        error = project.cli("sql", f"from {name}", status=2).stderr
        assert f"{name}.sql" in error
        assert cause in error
    project.write("dbt_like_sql/my-mart.sql", "select 1")
    project.write("dbt_like_sql/drift.sql", "select 1")
    assert "name it with a-z" in project.cli("sql", 'from "my-mart"', status=2).stderr
    assert "already a view named drift" in project.cli("sql", "from drift").stderr
    assert "loops" in project.cli("sql", "from loops", status=2).stderr
