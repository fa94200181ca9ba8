"""The manual's examples run, and its pages name every metric."""

import re
import subprocess
import sys

import pytest
from fake_service import completion
from helpers import REPO

from squer_assets.metrics import METRICS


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


def test_every_metric_is_in_the_manual():
    text = (REPO / "docs/metrics.md").read_text() + (REPO / "docs/judges.md").read_text()
    built_in = (metric.name for metric in METRICS if metric.__module__.startswith("squer_assets."))
    assert [name for name in built_in if name not in text] == []
