"""The largest inputs: a day of a million rows, a case file of 1 GB, and 200 suites × 10 models."""

import json
import sys
import tempfile
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness import SHARED, SQUER, timed

SOLUTIONS = SHARED / "data/gsm8k/example_model_solutions.jsonl"


def write(path: Path, rows: Iterable[Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def problems(count: int) -> Iterable[dict[str, Any]]:
    rows = list(map(json.loads, SOLUTIONS.read_text().splitlines()))
    for i, row in enumerate(islice(cycle(rows), count)):
        yield {
            "id": f"req-{i:012}",
            "input": f"{i}. {row['question']}",
            "output": row["175b_verification"]["solution"],
            "reference": row["ground_truth"],
            "language": ("en", "de", "ar", "ja")[i % 4],
        }


def day(root: Path) -> list[list[str]]:
    stamped = {"reference": None, "timestamp": "2026-11-01T12:00:00Z", "latency_ms": 812}
    write(root / "rows.jsonl", (row | stamped for row in problems(1_000_000)))
    metrics = [{"regex": {"pattern": r"A: \d+"}}, {"contains": {"text": "total"}}]
    suite = {"logs": "rows.jsonl", "metrics": metrics, "slices": ["language"]}
    write(root / "datasets/live.yaml", [suite])
    return [["monitor"]]


def gigabyte(root: Path) -> list[list[str]]:
    write(root / "rows.jsonl", (r | {"context": r["input"] * 17} for r in problems(200_000)))
    write(root / "providers/models.yaml", [{"m": {"provider": "recorded"}}])
    suite = {"version": "1.0.0", "cases": "../rows.jsonl", "models": ["m"], "slices": ["language"]}
    write(root / "datasets/qa.yaml", [suite | {"metrics": ["numeric_match"]}])
    return [["run"], ["run"]]


def many(root: Path) -> list[list[str]]:
    models = {f"m{n}": {"provider": "recorded", "column": f"m{n}"} for n in range(10)}
    write(root / "providers/models.yaml", [models])
    pool = list(problems(200 * 20))
    for n in range(200):
        rows = [
            row | {m: row["output" if i % 10 > k else "reference"] for k, m in enumerate(models)}
            for i, row in enumerate(pool[n * 20 : n * 20 + 20])
        ]
        write(root / f"datasets/s{n}.jsonl", rows)
        suite = {"version": "1.0.0", "cases": f"s{n}.jsonl", "models": list(models)}
        write(root / f"datasets/s{n}.yaml", [suite | {"metrics": ["numeric_match"]}])
    return [["plan"], ["run"], ["run"], ["sql", "from leaderboard"], ["diff", "s7"], ["verify"]]


if __name__ == "__main__":
    for make in (day, gigabyte, many):
        if make.__name__ in (sys.argv[1:] or [make.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                commands = make(root := Path(scratch))
                size = sum(path.stat().st_size for path in root.rglob("*.jsonl")) / 1e6
                for command in commands:
                    seconds, peak = timed([SQUER, *command], root)
                    what = f"{make.__name__} ({size:,.0f} MB), {command[0]}"
                    print(f"{what}: {seconds:.1f} s, {peak:,.0f} MB", flush=True)
