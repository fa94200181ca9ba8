"""The step that commits a revision: its JSONL file, its manifest, and then its log entry."""

import json
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import SECRET_NAME, redact
from squer_assets.files import replacing, write_text
from squer_assets.lake.store import Lake
from squer_assets.pipeline.attempts import Attempt, outputs_of
from squer_assets.pipeline.opponents import opponent_facts
from squer_assets.pipeline.results_file import write_results
from squer_assets.pipeline.score import JUDGE_ERROR, lineage, score_parts
from squer_assets.pipeline.slice import slice_scores, slices_part
from squer_assets.pipeline.subject import Subject

Commit = dict[str, Any]
LATENCY_P95 = pl.col("latency_ms").quantile(0.95, "linear")


def history(lake: Lake, suite: str) -> pl.DataFrame:
    """The suite's commits, the one last asked for at the end."""
    return lake.read("commits", suite).sort("asked_at", "committed_at").collect()


def missing(entry: Commit) -> int:
    """Answers and judgements that failed. The same command tries them again."""
    return int(entry["n_errors"] + entry["n_judge_errors"])


def newest_revision(commits: pl.DataFrame, run_id: str) -> Commit | None:
    own = commits.filter(run_id=run_id).sort("revision", "committed_at")
    return own.row(-1, named=True) if len(own) else None


def standing_commit(subject: Subject, attempt: Attempt, commits: pl.DataFrame) -> Commit | None:
    """The commit that already says all that committing this attempt would."""
    newest = newest_revision(commits, attempt.run_id)
    if newest is None or newest["slices_part"] != slices_part(subject, attempt):
        return None
    asked = commits.filter(model=subject.model, is_trial=False)["run_id"]
    return newest if subject.is_trial or asked[-1] == attempt.run_id else None


def commit(subject: Subject, attempt: Attempt) -> Commit:
    slices = slice_scores(subject, attempt)
    with subject.lake.lock("commit", attempt.key):
        commits = history(subject.lake, subject.suite.name)
        if standing := standing_commit(subject, attempt, commits):
            return standing
        entry = newest_revision(commits, attempt.run_id)
        if entry and int(entry["outputs_part"].rpartition("-")[2]) > attempt.number:
            return entry  # another process has retried its errors in the meantime
        times = {"asked_at": datetime.fromtimestamp(subject.asked_at, UTC)}
        if entry is None or entry["slices_part"] != slices:
            entry = _new_revision(subject, attempt, entry["revision"] + 1 if entry else 1, slices)
        entry = {**entry, **times, "committed_at": datetime.now(UTC)}
        subject.lake.append("commits", entry)
        return entry


def _new_revision(subject: Subject, attempt: Attempt, revision: int, slices: str) -> Commit:
    folder = f"runs/{subject.suite.name}/{attempt.run_id}"
    entry = {
        **lineage(subject, attempt),
        "revision": revision,
        **{name: subject.origin[name] for name in ("provider", "model_fingerprint")},
        "git_commit": _git_commit(subject.project.root),
        "is_trial": subject.is_trial,
        "n_cases": len(subject.cases),
        **summary(subject, attempt),
        **_judging(subject, attempt),
        "cases_part": None if subject.is_trial else subject.eval_set.part,
        "outputs_part": attempt.part,
        "scores_parts": list(score_parts(subject, attempt).values()),
        "slices_part": slices,
        "manifest_path": f"{folder}/manifest-{revision}.json",
        "results_path": f"{folder}/results-{revision}.jsonl",
    }
    with replacing(subject.lake.root / entry["results_path"]) as scratch:
        write_results(subject, attempt, scratch)
    totals = subject.lake.read("slices", subject.suite.name, [slices]).filter(slice="all")
    needed = sorted({name for metric in subject.metrics.values() for name in metric.all_columns()})
    manifest = {
        **entry,
        "squer_version": version("squer"),
        "samples": subject.samples,
        "prompt": subject.origin["prompt"],
        # What a case must keep to count as unchanged, when a later version is compared with this.
        "case_columns": list(
            dict.fromkeys(
                ["input", "reference", "context", *subject.origin["prompt"]["columns"], *needed]
            )
        ),
        "metric_columns": needed,
        "model_settings": _public(subject.origin["model_settings"]),
        "metrics": {
            name: {"metric": metric.name, "version": metric.full_version}
            | {"settings": _public(metric.model_dump(mode="json", by_alias=True)), **metric.facts()}
            | opponent_facts(subject, attempt, metric)
            for name, metric in subject.metrics.items()
        },
        "totals": totals.select("metric", "value", "ci_low", "ci_high", "method", "n", "coverage")
        .collect()
        .to_dicts(),
    }
    text = json.dumps(manifest, indent=2, ensure_ascii=False, default=datetime.isoformat)
    write_text(subject.lake.root / entry["manifest_path"], text + "\n")
    return entry


def summary(subject: Subject, attempt: Attempt) -> dict[str, Any]:
    """Counts, money and latency. A sum with an unknown in it is unknown.

    The counts are of the cases that a purge has left, as the totals are. What was paid stays paid.
    """
    answered = pl.col("status") != "error"
    is_left = pl.col("case_id").is_in(subject.cases.ids.implode())
    status = pl.col("status").filter(is_left)

    def total(name: str, counted: pl.Expr = answered) -> pl.Expr:
        values = pl.col(name).filter(counted)
        return pl.when(counted.any() & ~values.has_nulls()).then(values.sum()).alias(name)

    versions = pl.col("model_version").drop_nulls().unique().sort().str.join(" + ")
    figures = outputs_of(subject, attempt).select(
        *map(total, ("input_tokens", "output_tokens", "cost_usd")),
        total("spent_usd", answered | (pl.col("spent_usd") > 0)),
        *((status == kind).sum().alias(f"n_{kind}") for kind in ("empty", "refused", "cut_off")),
        model_version=versions.replace("", subject.origin["model_version"]),
        started_at=pl.first("started_at"),
        n_answers=(status != "error").sum(),
        n_errors=(status == "error").sum(),
        n_reused=pl.col("is_reused").filter(is_left).sum(),
        cost_per_1k_usd=total("cost_usd") / answered.sum() * 1000,
        latency_p95_ms=LATENCY_P95,
    )
    return figures.collect().row(0, named=True)


def _judging(subject: Subject, attempt: Attempt) -> dict[str, Any]:
    """What the judges cost, apart from the model, and how often they failed."""
    parts = [part for name, part in score_parts(subject, attempt).items() if name in subject.judges]
    rows = subject.lake.read("scores", subject.suite.name, parts).filter(
        pl.col("metric").is_in(list(subject.judges))
    )
    costs = (
        pl.col(name).filter(pl.col("judge_model").is_not_null())
        for name in ("judge_cost_usd", "judge_spent_usd")
    )
    totals = (pl.when(~cost.has_nulls() & bool(parts)).then(cost.sum()) for cost in costs)
    return rows.select(*totals, n_judge_errors=JUDGE_ERROR.sum()).collect().row(0, named=True)


def _public(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {
            name: "[redacted]" if value and SECRET_NAME.search(name) else _public(value)
            for name, value in settings.items()
        }
    if isinstance(settings, list):
        return [_public(value) for value in settings]
    return redact(settings) if isinstance(settings, str) else settings


def _git_commit(root: Path) -> str | None:
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True
        )
    except FileNotFoundError:
        return None
    return found.stdout.strip() if found.returncode == 0 else None
