"""Time a rubric beside DeepEval's G-Eval and Inspect's model grader, on recorded answers."""

import argparse
import json
import tempfile
from pathlib import Path

from calls import prepare
from harness import SQUER, mock_server, mock_stats, peer_bin, timed


def measure(name: str, cases: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, mock_server() as url:
        prepare(folder := Path(scratch), cases)
        suite = {
            "version": "1.0.0",
            "cases": "../cases.jsonl",
            "models": ["m"],
            "metrics": ["right"],
        }
        rubric = {"version": "1.0.0", "judge": "judge", "criteria": {"score": "Is right."}}
        files = {
            "datasets/bench.yaml": suite,
            "metrics/right.yaml": {
                **rubric,
                "prompt": '{{ input }} {{ output }} ANSWER: {"score": 4}',
            },
            "providers/models.yaml": {
                "m": {"provider": "recorded", "column": "target"},
                "judge": {"provider": "openai", "model": "m", "base_url": url},
            },
        }
        for path, content in files.items():
            (folder / path).parent.mkdir()
            (folder / path).write_text(json.dumps(content))
        if name == "squer":
            seconds = timed([SQUER, "run"], folder).seconds
            timed([SQUER, "run"], folder)  # which must make no call
        elif name == "deepeval":
            seconds = timed([peer_bin(name) / "python", "deepeval_judge.py", url], folder).seconds
        else:
            options = "eval inspect_judge.py --model openai-api/mock/m --max-connections 64"
            command = [
                peer_bin(name) / "inspect",
                *options.split(),
                "--display=none",
                "--no-log-realtime",
            ]
            seconds = timed(command, folder, MOCK_BASE_URL=url, MOCK_API_KEY="none").seconds
        assert mock_stats(url)["answered"] == cases, (name, mock_stats(url))
        return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5_000)
    cases = parser.parse_args().cases
    times = {name: measure(name, cases) for name in ("squer", "deepeval", "inspect")}
    ratio = min(times["deepeval"], times["inspect"]) / times["squer"]
    print(f"{cases:,} judged cases: {ratio:.2f}× the fastest peer")
    print("\n".join(f"  {name} {seconds:.2f} s" for name, seconds in times.items()))
