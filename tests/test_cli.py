"""The commands, as a new user meets them."""

import csv
import io
import os
import pty
import subprocess
import sys

import pytest
from fake_service import completion
from helpers import numbered


def test_the_starter_runs_and_keeps_its_lake_and_keys_out_of_git(project):
    project.write(".gitignore", "mine")
    project.cli("init")
    project.write(".env", "OPENAI_API_KEY=x")
    report = project.cli("run")
    assert "warning" not in report.stderr
    for words in ("recorded-360m", "95% interval", "coverage", "p95", "0.343", "cut off"):
        assert words in report.stdout
    assert "unchanged" in project.cli("run").stdout
    assert "Friday" in project.cli("explain", "helpdesk", "h09").stdout
    listed = subprocess.check_output(
        "git init -q && git status -suall", shell=True, cwd=project.root
    )
    assert b"helpdesk.lock" in listed
    assert b"lakehouse" not in listed
    assert b".env" not in listed
    assert "already a project" in project.cli("init", status=2).stderr


def test_init_from_a_file(project, service, tmp_path):
    rows = "".join(f"T{i};ANSWER: {i};{i};{'en' if i % 2 else 'no'}\n" for i in range(8))
    source = tmp_path / "My tickets.csv"
    source.write_text(f"Export\nTicket ID;Question;Expected answer;Language\n{rows}")
    assert "--model" in project.cli("init", "--from", source, status=2).stderr
    made = project.cli("init", "--from", source, "--model", "openai:gpt-5.5").stdout
    assert "input from 'Question', reference from 'Expected answer'" in made
    assert "OPENAI_API_KEY is not set" in project.cli("run", status=2).stderr
    project.write(".env", f"OPENAI_BASE_URL={service.origin}/v1")
    assert [row["value"] for row in project.json("run")] == [1, 1]
    assert project.column("select distinct slice_value from slices order by 1") == [
        "all",
        "en",
        "no",
    ]


def test_init_from_a_file_of_answers_needs_no_model(project):
    project.write("log.csv", "gold,prediction\na,a\nb,c\n")
    project.cli("init", "--from", "log.csv")
    assert project.run().table["value"].to_list() == [0.5, 0.5]


def test_init_takes_the_correct_answer_and_no_rating_for_a_model(project):
    project.write("log.csv", "question,answer,correct_answer,score\nq,a,b,4\n")
    made = project.cli("init", "--from", "log.csv", "--model", "openai:gpt-5.5").stdout
    assert "reference from 'correct_answer'" in made
    assert "models: ['openai:gpt-5.5']" in (project.root / "datasets/log.yaml").read_text()


def test_nothing_to_run_is_a_plain_message(served):
    assert "There are no suites" in served.cli("run", status=2).stderr
    served.suite([])
    assert served.cli("run", status=2).stderr == "error: datasets/qa.jsonl has no cases\n"
    served.suite(numbered(1), models=[])
    assert "qa has no models" in served.cli("run", status=2).stderr
    assert not (served.root / "lakehouse").exists()


def test_a_models_text_stays_text(served, service):
    outputs = ["<script>alert(1)</script>", "[red]x[/bold]", "\x1b[2Jx", "=1+1", "-8", "@x"]
    service.reply = lambda seen: completion(outputs[int(seen.prompt[-1])])
    served.suite(numbered(len(outputs)))
    served.run()
    query = "select output from outputs order by case_id"
    table = served.cli("sql", query).stdout
    assert table.splitlines()[2:] == [text.replace("\x1b", r"\x1b") for text in outputs]
    sheet = [
        row[0]
        for row in csv.reader(io.StringIO(served.cli("sql", query, "--format", "csv").stdout))
    ]
    assert sheet[4:] == ["'=1+1", "-8", "'@x"]
    assert [row["output"] for row in served.json("sql", query)] == outputs
    assert "\x1b" not in served.cli("explain", "qa", "c2").stdout


def test_sql_prints_valid_json_and_names_errors(project):
    query = "select 1.5 as a, 'nan'::double as b, [1] as c, date '2027-01-02' as d, 2 as a"
    assert project.json("sql", query) == [
        {"a": 1.5, "b": None, "c": [1], "d": "2027-01-02", "a_4": 2}
    ]
    assert project.json("sql", "from runs") == []
    assert "scores" in project.cli("sql", "from scors", status=2).stderr


def test_a_terminal_shows_live_progress(project, mock):
    project.models(m=mock("--latency-ms", 100).model(concurrency=2))
    project.suite(numbered(30))
    ours, theirs = pty.openpty()
    process = project.start(
        "run", stderr=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    )
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:
        pass
    process.communicate()
    assert b"/30 done, 0 reused, 0 errors, 0:0" in shown


@pytest.mark.parametrize("arguments", [["--help"], ["sql", "from runs"]])
def test_quick_commands_do_not_import_dagster(project, arguments):
    imports = project.cli(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imports
    assert "dagster" not in imports


def test_the_library_imports_neither_dagster_nor_torch():
    code = "import sys; from squer_assets import *; print({'dagster', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
