"""The manual's examples run, and its pages name every metric."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import pytest
import typer
import yaml
from fake_service import completion
from helpers import REPO

from squer_assets.cli import app
from squer_assets.metrics import create_metrics
from squer_assets.project.suite import SuiteSpec


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPO / page).read_text(), re.DOTALL)


def test_the_readme_shows_what_the_starter_prints_and_the_examples_run(project):
    project.cli("init")
    printed = project.cli("run").stdout
    assert [
        line for line in blocks("README.md", "text")[0].splitlines() if line not in printed
    ] == []
    assert len(project.json("sql", blocks("docs/lake.md", "sql")[0])) == 6
    subprocess.run(
        [sys.executable, "-c", blocks("docs/commands.md", "python")[0]],
        cwd=project.root,
        check=True,
    )


def test_the_files_on_the_extending_and_judges_pages_work(project, service):
    for page in ("docs/extending.md", "docs/judges.md"):
        for block in blocks(page, "(?:python|yaml)"):
            if named := re.match(r"# (\S+\.\w+)\n", block):
                project.write(named[1], block)
    service.reply = lambda _: completion('{"faithfulness": 4, "completeness": 5}')
    project.models(
        m={"provider": "shout"},
        rag={"provider": "python", "function": "app:answer"},
        large=service.model(),
    )
    metrics = ["length_ratio", "quality", {"recall@5": {"gold": "chunk_ids"}}]
    project.suite(
        [{"input": "a", "reference": "abcd", "chunk_ids": ["returns-2"]}],
        models=["m", "rag"],
        metrics=metrics,
    )
    found = {(row["model"], row["metric"]): row["value"] for row in project.run().rows}
    assert (found["m", "length_ratio"], found["m", "quality"], found["rag", "recall@5"]) == (
        0.5,
        4.5,
        1,
    )


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{path.name}" for path in REPO.glob("docs/*.md"))]
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", (REPO / page).read_text())
    assert [target for target in targets if not ((REPO / page).parent / target).exists()] == []


def test_the_table_of_metrics_is_the_registrys():
    page = runpy.run_path(REPO / "docs/metric_table.py")
    assert page["PAGE"].read_text() == page["updated"](), "run python docs/metric_table.py"


def test_every_view_and_command_is_in_the_manual(project):
    views = set(project.column("show tables")) - {"_catalog"}
    assert [
        v
        for v in views
        if not v.startswith("stg_") and f"`{v}`" not in (REPO / "docs/lake.md").read_text()
    ] == []
    names = typer.main.get_command(app).commands
    assert [n for n in names if f"squer {n}" not in (REPO / "docs/commands.md").read_text()] == []


def run_page(project, page):
    """Run the page's commands, and return what they print."""
    lines = "".join(blocks(page, "sh")).replace("&&", "\n").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return "".join(project.cli(*own[1:], stdin=subprocess.DEVNULL).stdout for own in words)


@pytest.mark.large
def test_the_commands_on_the_other_pages_work(project):
    project.cli("init")
    assert "SAME" in run_page(project, "docs/verdicts.md")
    assert (project.root / "gates.xml").exists()

    page = "docs/production.md"
    project.write("datasets/live.yaml", blocks(page, "yaml")[0])
    row = json.loads(blocks(page, "json")[0]) | {"timestamp": "2026-11-01", "customer": "c-1042"}
    long = row | {"id": "r2", "input": "And why?", "output": "word " * 99, "customer": "c-1"}
    project.write("logs/a.jsonl", f"{json.dumps(row)}\n{json.dumps(long)}\n")
    project.write("online.csv", blocks(page, "csv")[0])
    printed = run_page(project, page)
    assert "Added 1 case" in printed
    assert "recorded-135m → recorded-360m: ship" in printed

    assert "live: 1 case (r1)" in run_page(project, "docs/lake.md")
    assert project.column("select case_id from tombstones") == ["r1"]


@pytest.mark.parametrize("page", ["project-files", "statistics", "verdicts", "metrics", "judges"])
def test_the_settings_in_the_examples_exist(page):
    for block in blocks(f"docs/{page}.md", "yaml"):
        if not block.startswith("# metrics/"):
            given = yaml.safe_load(block)
            given = {"metrics": given} if isinstance(given, list) else given
            spec = SuiteSpec.parse({"version": "1.0.0", "cases": "a.csv"} | given)
            assert len(create_metrics(spec.metrics)) == len(spec.metrics)
