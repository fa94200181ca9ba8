"""A project in a scratch folder, driven as a user would drive it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nltk.data
import pytest
import yaml
from playwright.sync_api import sync_playwright

import squer_assets

REPO = Path(__file__).parents[1]
SHARED = REPO.parent / "shared"
SQUER = str(Path(sys.executable).with_name("squer"))


def numbered(count, wrong_every=0):
    """Cases for an echoing model. It gets each `wrong_every`th one wrong."""
    return [
        {
            "id": f"c{i}",
            "input": f"Question {i}. ANSWER: {i}",
            "reference": "other" if wrong_every and i % wrong_every == 0 else str(i),
        }
        for i in range(count)
    ]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def program(name):
    """The path of a system program. A test skips without it, except in CI."""
    path = shutil.which(name)
    if not path and not os.environ.get("CI"):
        pytest.skip(f"needs {name} on the PATH")
    assert path, f"CI must install {name}"
    return path


@contextmanager
def browser():
    """A page that can reach nothing but loopback."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=program("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield chromium.new_page(viewport={"width": 1500, "height": 900})


needs_wordnet = pytest.mark.skipif(
    not os.environ.get("CI")
    and not any(list(Path(p, "corpora").glob("wordnet*")) for p in nltk.data.path),
    reason="needs WordNet: python -m nltk.downloader wordnet",
)


class Workspace:
    def __init__(self, root):
        self.root = root
        (root / "datasets").mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def models(self, **entries):
        self.write("providers/models.yaml", yaml.safe_dump(entries, sort_keys=False))

    def cases(self, rows, name="qa"):
        self.write(f"datasets/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def suite(self, rows=None, name="qa", **settings):
        """Write a suite, or change the given settings of the one that is there."""
        path = self.root / "datasets" / f"{name}.yaml"
        spec = {"version": "1.0.0", "cases": f"{name}.jsonl", "models": ["m"]}
        spec["metrics"] = ["exact_match"]
        spec = yaml.safe_load(path.read_text()) if path.exists() else spec
        if rows is not None:
            self.cases(rows, name)
        path.write_text(yaml.safe_dump(spec | settings, sort_keys=False))

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([SQUER, *map(str, arguments)], cwd=self.root, **pipes | options)

    def cli(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, out + err
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--format", "json", **options).stdout)

    def run(self, *arguments, status=0, **options):
        result = squer_assets.run(*arguments, project=self.root, **options)
        assert result.exit_code == status, (result.failures, result.outcomes[0].report)
        return result

    def refusal(self, **options):
        with pytest.raises(squer_assets.InputError) as caught:
            squer_assets.run(project=self.root, **options)
        return str(caught.value)

    def sql(self, query):
        with squer_assets.connect(self.root) as lake:
            return lake.execute(query).fetchall()

    def one(self, query):
        (row,) = self.sql(query)
        return row[0] if len(row) == 1 else row

    def column(self, query):
        return [row[0] for row in self.sql(query)]

    def manifest(self):
        path = self.one("select manifest_path from runs where is_current limit 1")
        return json.loads((self.root / "lakehouse" / path).read_text())

    def totals(self):
        return dict(self.sql("select metric, value from leaderboard"))

    def history_files(self):
        lake = self.root / "lakehouse"
        kinds = (".parquet", ".json", ".jsonl")
        return {path: path.read_bytes() for path in lake.rglob("*") if path.suffix in kinds}
