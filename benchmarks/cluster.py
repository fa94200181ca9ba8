"""Time `squer run --cluster` on one worker and on two, where cells wait on a slow model."""

import argparse
import json
import shlex
from pathlib import Path

from cluster_setup import BLOCKS, local_cluster
from harness import SQUER, mock_server, mock_stats, timed

CONCURRENCY = 8
LATENCY_MS = 500


def write_project(root: Path, url: str, cells: int, cases: int) -> None:
    rows = [{"input": f"Question {i}. ANSWER: {i}", "reference": str(i)} for i in range(cases)]
    entry = {"provider": "openai", "base_url": url, "concurrency": CONCURRENCY}
    models = {f"m{i}": {**entry, "model": f"m{i}"} for i in range(cells)}
    suite = {"version": "1.0.0", "cases": "c.json", "models": [*models], "metrics": ["exact_match"]}
    files = {"datasets/c.json": rows, "datasets/bench.yaml": suite, "providers/models.yaml": models}
    for path, content in files.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(json.dumps(content))


def measure(workers: int, cells: int, cases: int) -> float:
    """The whole command, on a new cluster that is already up. A worker runs one cell at a time."""
    with local_cluster() as cluster, mock_server("--latency-ms", str(LATENCY_MS)) as url:
        head, *others = (cluster.checkout(f"machine{i}") for i in range(workers + 1))
        for root in (head, *others):
            write_project(root, url, cells, cases)
        for wait in [cluster.start_ui(head), *(cluster.start_worker(root, 1) for root in others)]:
            wait()
        seconds = timed([SQUER, *shlex.split(BLOCKS["launch"])[1:]], head).seconds
        assert mock_stats(url)["requests"] == cells * cases
        return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=4)
    parser.add_argument("--cases", type=int, default=320)
    options = parser.parse_args()
    print(f"{options.cells} cells of {options.cases} cases", end=", ")
    print(f"{LATENCY_MS} ms a call, {CONCURRENCY} calls at once in a cell", flush=True)
    one = measure(1, options.cells, options.cases)
    print(f"1 worker   {one:6.1f} s", flush=True)
    two = measure(2, options.cells, options.cases)
    print(f"2 workers  {two:6.1f} s\nspeed-up   {one / two:6.2f}×")
