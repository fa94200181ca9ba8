"""Write format-N.zip: a small project with its lake, and the rows that each view had.

Run it once for each new format, with that format's SQUER installed. Never remake an older one.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import squer_assets
from squer_assets.lake.layout import FORMAT
from squer_assets.lake.sql_models import LAKE_VIEWS

CASES = [
    {"id": f"c{i}", "input": f"Frage {i}", "reference": str(i % 2), "tags": ["a", "bé"][: i % 3]}
    for i in range(12)
]
FILES = {
    "app.py": """import pathlib
def called():
    pathlib.Path(__file__).with_name("called").touch()
def answer(messages, case, shift):
    called()
    calls = [{"name": "look", "arguments": {}}]
    return {"output": str(int(case["id"][1:]) % shift % 2), "tool_calls": calls, "cost_usd": 0.01}
def judge(messages, case):
    called()
    return '{"reasons": "Fine.", "good": %d}' % (len(messages[-1]["content"]) % 3 + 1)
""",
    "providers/models.yaml": """
a: {provider: python, function: "app:answer", version: 1, params: {shift: 3}}
b: {extends: a, params: {shift: 4}}
judge: {provider: python, function: "app:judge", version: 1}
""",
    "metrics/quality.yaml": "{version: 1.0.0, judge: judge, criteria: {good: Is good.}}\n",
    "datasets/qa.yaml": """version: 1.0.0
cases: qa.jsonl
models: [a, b]
slices: [tags]
metrics: [exact_match, quality, pr_auc, ece, macro_f1, precision]
""",
    "datasets/qa.jsonl": "".join(json.dumps(case) + "\n" for case in CASES),
}
LOGS = [
    {
        "id": f"{day}-{i}",
        "timestamp": f"2026-11-0{day}",
        "input": f"Hi {i}",
        "output": "ok"[: i % 3],
    }
    for day in range(1, 5)
    for i in range(20)
]
SINCE_FORMAT_2 = {
    "datasets/live.yaml": "logs: logs.jsonl\nmetrics: [contains: {text: ok}]\n",
    "logs.jsonl": "".join(json.dumps(row) + "\n" for row in LOGS),
    "online.csv": "model,date,metric,value,n\na,2026-11-01,up,0.5,90\nb,2026-11-02,up,0.6,90\n",
}


def view_rows(root, columns):
    """Each view's rows in the given columns, as JSON text."""
    with squer_assets.connect(root) as lake:
        lake.execute("set timezone = 'UTC'")
        queries = {
            view: lake.view(view).select(", ".join(f'"{name}"' for name in names))
            for view, names in columns.items()
        }
        return {
            view: sorted(json.dumps(row, default=str) for row in query.fetchall())
            for view, query in queries.items()
        }


def make(root):
    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)

    def squer(*arguments):
        subprocess.run([Path(sys.executable).with_name("squer"), *arguments], cwd=root, check=True)

    write(FILES)
    squer("run", "--limit", "4")
    squer("run")
    squer("labels", "export", "qa")
    header, *rows = (root / "labels.csv").read_text("utf-8-sig").splitlines()
    write({"labels.csv": "\n".join([header, *(f"{r}{i % 5 + 1}" for i, r in enumerate(rows))])})
    squer("labels", "import", "labels.csv")
    if FORMAT > 1:
        write(SINCE_FORMAT_2)
        squer("monitor")
        squer("online", "import", "qa", "online.csv")
        squer("compact")
        squer("purge", "--where", "case_id = '1-1'", "--yes")
    write({"datasets/qa.yaml": FILES["datasets/qa.yaml"].replace("exact_match", "token_f1")})
    squer("run")
    with squer_assets.connect(root) as lake:
        columns = {view: lake.view(view).columns for view in LAKE_VIEWS}
    write({"views.json": json.dumps({"columns": columns, "rows": view_rows(root, columns)})})
    passing = {"called", "__pycache__", "catalog.duckdb", "dagster", "reports", "work"}
    with zipfile.ZipFile(
        Path(__file__).with_name(f"format-{FORMAT}.zip"), "w", zipfile.ZIP_LZMA
    ) as file:
        for path in sorted(root.rglob("*")):
            if path.is_file() and not passing & set(path.relative_to(root).parts):
                file.write(path, path.relative_to(root))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
