"""Time `squer run` beside lm-eval, Inspect and DeepEval on the mock server, and print ratios.

Each tool answers the same cases at concurrency 64 and scores them by exact match.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness import HERE, PEERS, SQUER, Timing, mock_server, mock_stats, peer_bin, timed


def prepare(folder: Path, cases: int) -> None:
    shutil.copytree(HERE / "peers", folder, dirs_exist_ok=True)
    with (folder / "cases.jsonl").open("w") as file:
        for i in range(cases):
            target = f"item {i}" if i % 10 else "other"
            row = {"input": f"Question {i}: repeat this. ANSWER: item {i}", "target": target}
            file.write(json.dumps(row) + "\n")


def run_squer(folder: Path, url: str, **settings: int) -> Timing:
    suite = {"version": "1.0.0", "cases": "../cases.jsonl", "columns": {"reference": "target"}}
    files = {
        "datasets/bench.yaml": {**suite, "models": ["m"], "metrics": ["exact_match"]},
        "providers/models.yaml": {
            "m": {"provider": "openai", "model": "m", "base_url": url, **settings}
        },
    }
    for name, content in files.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir()
            (folder / name).write_text(json.dumps(content))
    timing = timed([SQUER, "run"], folder)
    assert "0.900" in (folder / "log.txt").read_text()
    return timing


def run_tool(name: str, folder: Path, url: str, *, cached: bool = False) -> Timing:
    if name == "squer":
        return run_squer(folder, url, concurrency=64)
    if name == "deepeval":
        return timed([peer_bin(name) / "python", "deepeval_task.py", url], folder)
    if name == "lm-eval":
        model = f"model=m,base_url={url}/chat/completions,num_concurrent=64"
        options = "run --model local-chat-completions --apply_chat_template --log_samples"
        options += f" --tasks lm_eval_task.yaml --output_path out --model_args {model}"
        options += " --use_cache cache" * cached
        return timed([peer_bin(name) / "lm_eval", *options.split()], folder, HF_HOME=f"{folder}/hf")
    options = "eval inspect_task.py --model openai-api/mock/m --max-connections 64"
    options += f" --display none --no-log-realtime -T cache={cached}"
    settings = {
        "MOCK_BASE_URL": url,
        "MOCK_API_KEY": "none",
        "INSPECT_CACHE_DIR": f"{folder}/cache",
    }
    return timed([peer_bin(name) / "inspect", *options.split()], folder, **settings)


def measure(name: str, cases: int, *, again: bool = False) -> Timing:
    """A first run in a new folder, or with `again` a second run that finds every answer stored."""
    with tempfile.TemporaryDirectory() as scratch, mock_server() as url:
        prepare(Path(scratch), cases)
        timing = run_tool(name, Path(scratch), url, cached=again)
        if again and name == "squer":  # an unchanged cell is only skipped: make it score again
            timed([SQUER, "bump", "bench"], Path(scratch))
        timing = run_tool(name, Path(scratch), url, cached=True) if again else timing
        assert mock_stats(url)["answered"] == cases, (name, mock_stats(url))
        return timing


def compare(title: str, peers: list[str], cases: int, *, again: bool = False) -> None:
    def best(name: str) -> Timing:
        return min(measure(name, cases, again=again) for _ in range(3 if cases < 100 else 1))

    timings = {name: best(name) for name in ["squer", *peers]}
    shown = [f"{name} {t.seconds:.2f} s, {t.megabytes:.0f} MB" for name, t in timings.items()]
    fastest = min((timings[name].seconds for name in peers), default=None)
    ratio = f": {fastest / timings['squer'].seconds:.2f}× the fastest peer" if fastest else ""
    print(f"{title}{ratio}\n  " + "\n  ".join(shown), flush=True)


def pacing(title: str, cases: int, ideal: float, options: str, **settings: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, mock_server(*options.split()) as url:
        prepare(Path(scratch), cases)
        run_squer(Path(scratch), url, **settings)
        stats = mock_stats(url)
    took, refused = stats["active_seconds"], stats["rate_limited"] / stats["requests"]
    print(
        f"{title}: requests took {took:.2f} s, {took / ideal - 1:+.1%} on the ideal {ideal:.2f} s"
    )
    print(f"  {refused:.1%} refused", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[20, 5_000, 50_000, 500_000])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--no-pacing", action="store_true")
    chosen = parser.parse_args()
    for cases in chosen.sizes:
        # Past these sizes a peer takes many minutes, and is not the fastest.
        peers = [p for p in chosen.peers if cases <= (5_000 if p == "inspect" else 50_000)]
        compare(f"{cases:,} cases", peers, cases)
        if 20 < cases <= 50_000:
            caching = [peer for peer in peers if peer != "deepeval"]
            compare(f"{cases:,} cases, all reused", caching, cases, again=True)
    if not chosen.no_pacing:
        pacing("5,000 at 200 ms", 5_000, 5_000 / 64 * 0.2, "--latency-ms 200", concurrency=64)
        pacing("1,000 at 100 a second", 1_000, 9, "--rps 100")
        pacing("1,000 at 100 a second and 200 ms", 1_000, 9.2, "--rps 100 --latency-ms 200")


if __name__ == "__main__":
    main()
