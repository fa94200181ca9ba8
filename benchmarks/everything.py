"""Time each command, asset, view and metric on 20, 5,000 and 50,000 cases of real text.

The text is REALSumm's news summaries. Each case is made distinct by its number.
"""

import argparse
import json
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import dagster as dg
from harness import SHARED, SQUER, mock_server, timed

import squer_assets
from squer_assets.defs.assets import Session
from squer_assets.defs.instance import open_instance
from squer_assets.defs.job import definitions
from squer_assets.defs.partitions import cell_key
from squer_assets.metrics import METRICS
from squer_assets.metrics.rubric import DEFAULT_CRITERIA

Times = Iterator[tuple[str, float]]
SIZES = (20, 5_000, 50_000)
ASSETS = ("provider_outputs", "metric_scores", "slice_tables", "run_manifests", "comparisons")
COMMANDS = """init --from cases.jsonl|plan|run|run|diff|report -o page.html|explain news 7
sql from-leaderboard|baseline save|run --against baseline.json|labels export news --metric token_f1
bump news|monitor|harvest live news --no-bump|verify|compact|purge --yes --where case_id='7'"""
JUDGED = ("rubric", "pairwise", "faithfulness", "context_precision", "answer_relevance")
HEAVY = ("pass_at_k", "bertscore", "tsr", "perplexity")
# What each metric is given, where that is not text: see `inputs`.
KINDS = {
    "scores": "accuracy precision recall f_beta pr_auc roc_auc ece brier",
    "labels": "macro_f1 multilabel_f1 hierarchical_f1",
    "rankings": "ndcg recall_at_k precision_at_k mrr map",
    "traces": "tool_selection argument_correctness step_efficiency task_success pass_hat_k",
    "choices": "multiple_choice",
    "judged": " ".join(JUDGED),
    "code": "pass_at_k",
}
SETTINGS = {
    "regex": {"pattern": r"\d{4}"},
    "pass_hat_k": {"k": 1},
    "perplexity": {"model": "distilbert/distilgpt2"},
    **{name: {"judge": "judge"} for name in JUDGED},
}
# The mock server echoes this from the prompt, and every judge finds its keys in it.
RULING = "ANSWER: " + json.dumps(
    {"claims": ["It happened."], "verdicts": [True], "winner": "A", "score": 4}
    | dict.fromkeys(DEFAULT_CRITERIA, 4)
)


def cases(size: int) -> list[dict[str, Any]]:
    lines = re.sub(r" ?</?t> ?", "", (SHARED / "data/realsumm/abs.jsonl").read_text()).splitlines()
    texts = [
        {"reference": story["ref_summ"], "candidate": summary["system_summary"]}
        for story in map(json.loads, lines)
        for summary in story["system_summaries"].values()
    ]
    draw = random.Random(0)
    return [
        {
            "id": i,
            "timestamp": "2026-11-01",
            "input": f"Summarise story {i}. ANSWER: {text['candidate']}",
            "reference": f"{text['reference']} ({i})",
            "output": f"{' '.join(text['candidate'].split()[: draw.randint(20, 90)])} ({i})",
            "desk": f"desk {i % 8}",
        }
        for i, text in enumerate(draw.choices(texts, k=size))
    ]


def inputs(metric: str, rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    draw = random.Random(1)
    kind = next((kind for kind, names in KINDS.items() if metric in names.split()), "text")

    def one(row: dict[str, Any]) -> dict[str, Any]:
        ours, theirs = row["output"].split(), row["reference"].split()
        calls = [{"name": word, "arguments": {"q": word}} for word in draw.sample(ours[:4], 2)]
        return {
            "text": {"output": row["output"], "reference": row["reference"]},
            "scores": {"output": draw.random(), "reference": draw.randint(0, 1)},
            "labels": {
                n: f"a{draw.randint(0, 3)}/b{draw.randint(0, 5)}" for n in ("output", "reference")
            },
            "rankings": {"output": ours[:10], "reference": theirs[:5]},
            "choices": {"output": draw.choice("ABC"), "reference": "A", "choices": ["x", "y", "z"]},
            "traces": {"output": "", "data": {"tool_calls": calls, "state": {"n": len(ours) % 2}}}
            | {"expected_calls": calls[:1], "expected_state": {"n": 1}},
            "judged": {"output": f"{row['output']} {RULING}", "opponent": row["reference"]}
            | {"input": f"Summarise story {row['id']}.", "context": f"{row['reference']} {RULING}"},
            "code": {"output": f"def f():\n    return {ours}", "test": f"assert f() == {ours}"},
        }[kind]

    made = list(map(one, rows))
    return {name: [row[name] for row in made] for name in made[0]}


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def write_project(root: Path, rows: list[dict[str, Any]], url: str) -> None:
    suite = {"version": "1.0.0", "cases": "../cases.jsonl", "models": ["old", "new"]}
    suite |= {"metrics": ["token_f1", "rouge", "exact_match"], "slices": ["desk"]}
    models = {"old": {"provider": "recorded"}}
    models["new"] = {"provider": "openai", "model": "m", "base_url": url}
    files = {
        "cases.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "datasets/news.yaml": json.dumps(suite),
        "datasets/live.yaml": json.dumps({"logs": "cases.jsonl", "metrics": ["token_f1"]}),
        "providers/models.yaml": json.dumps(models),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def commands(root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    write_project(root, rows, url)
    seen = set()
    for command in COMMANDS.replace("\n", "|").split("|"):
        words = [word.replace("from-", "from ") for word in command.split()]
        words += ["elsewhere"] * (words[0] == "init")
        yield (
            f"CLI {command}" + ", unchanged" * (command in seen),
            timed([SQUER, *words], root).seconds,
        )
        seen.add(command)
    with squer_assets.connect(root) as lake:
        for (view,) in lake.sql("show tables").fetchall():
            yield (
                f"SQL {view}",
                seconds(lake.execute, f"create or replace temp table t as from {view}"),
            )


def assets(root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    write_project(root, rows, url)
    yield "Python run", seconds(squer_assets.run, models="old", project=root)
    yield "Python connect", seconds(squer_assets.connect, root)
    with open_instance(root) as instance:
        instance.add_dynamic_partitions("models", ["new"])
        job = definitions(Session(root)).resolve_job_def("evaluate")
        for name in ASSETS:
            chosen = {"asset_selection": [dg.AssetKey(name)], "instance": instance}
            quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
            key = cell_key("news@1.0.0", "new")
            yield (
                f"Dagster {name}",
                seconds(job.execute_in_process, quiet, partition_key=key, **chosen),
            )


def one_metric(name: str, root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    """Alone, and in a suite of two models, which adds its intervals and its paired tests."""
    given, spec = inputs(name, rows), [{name: SETTINGS.get(name, {})}]
    columns = {key: values for key, values in given.items() if key not in ("output", "reference")}
    arguments = given["output"], given.get("reference"), spec
    data = given.pop("data", [None] * len(rows))
    answers = [{"output": o, "data": d} for o, d in zip(given.pop("output"), data, strict=True)]
    own = [
        {"id": i, "desk": row["desk"], "a": answers[i], "b": answers[i - (i % 5 == 0)]}
        | {key: values[i] for key, values in given.items() if key != "opponent"}
        for i, row in enumerate(rows)
    ]
    suite = {"version": "1.0.0", "cases": "../cases.jsonl", "models": ["a", "b"]}
    models = {model: {"provider": "recorded", "column": model} for model in "ab"}
    models["judge"] = {"provider": "openai", "model": "m", "base_url": url}
    for folder in (root / "alone", root / "suite"):  # apart, or one would reuse the other's calls
        write_project(folder, own, url)
        (folder / "providers/models.yaml").write_text(json.dumps(models))
        (folder / "datasets/news.yaml").write_text(
            json.dumps(suite | {"metrics": spec, "slices": ["desk"]})
        )
    with chdir(root / "alone"):
        yield f"Python score {name}", seconds(squer_assets.score, *arguments, **columns)
    started = time.perf_counter()
    assert squer_assets.run(project=root / "suite").exit_code == 0, name
    yield f"suite {name}", time.perf_counter() - started


def metrics(root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    for name in sorted(m.name for m in METRICS if not m.extra and m.name not in HEAVY + JUDGED):
        yield from one_metric(name, root / name, rows, url)


def judged(root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    for name in JUDGED:
        yield from one_metric(name, root / name, rows, url)


def heavy(root: Path, rows: list[dict[str, Any]], url: str) -> Times:
    """On a hundredth of the cases, and 20 at least: each costs a process or a network's pass."""
    few = rows[: max(len(rows) // 100, 20)]
    for name in HEAVY:
        for label, taken in one_metric(name, root / name, few, url):
            yield f"{label}, on {len(few)}", taken


if __name__ == "__main__":
    groups = {group.__name__: group for group in (commands, assets, metrics, judged, heavy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    options = parser.parse_args()
    with mock_server() as address:
        for size in options.sizes:
            for group in options.groups:
                with tempfile.TemporaryDirectory() as scratch:
                    for label, taken in groups[group](Path(scratch), cases(size), address):
                        print(f"{size:>6,} {taken:7.2f} s  {label}", flush=True)
