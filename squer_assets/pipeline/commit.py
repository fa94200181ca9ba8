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
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.results_file import write_results
from squer_assets.pipeline.score import lineage, score_parts
from squer_assets.pipeline.slice import slice_scores, slices_part

Commit = dict[str, Any]


def history(lake: Lake, suite: str) -> pl.DataFrame:
    """The suite's commits, the one last asked for at the end."""
    return lake.read("commits", suite).sort("asked_at", "committed_at").collect()


def newest_revision(commits: pl.DataFrame, run_id: str) -> Commit | None:
    own = commits.filter(run_id=run_id).sort("revision", "committed_at")
    return own.row(-1, named=True) if len(own) else None


def standing_commit(cell: Cell, attempt: Attempt, commits: pl.DataFrame) -> Commit | None:
    """The commit that already says all that committing this attempt would."""
    newest = newest_revision(commits, attempt.run_id)
    if newest is None or newest["slices_part"] != slices_part(cell, attempt):
        return None
    asked = commits.filter(model=cell.model, is_trial=False)["run_id"]
    return newest if cell.asking.limit or asked[-1] == attempt.run_id else None


def commit(cell: Cell, attempt: Attempt) -> Commit:
    slices = slice_scores(cell, attempt)
    with cell.lake.lock("commit", cell.key):
        commits = history(cell.lake, cell.suite.name)
        if standing := standing_commit(cell, attempt, commits):
            return standing
        entry = newest_revision(commits, attempt.run_id)
        if entry and int(entry["outputs_part"].rpartition("-")[2]) > attempt.number:
            return entry  # another process has retried its errors in the meantime
        times = {"asked_at": datetime.fromtimestamp(cell.asked_at, UTC)}
        if entry is None or entry["slices_part"] != slices:
            entry = _new_revision(cell, attempt, entry["revision"] + 1 if entry else 1, slices)
        entry = {**entry, **times, "committed_at": datetime.now(UTC)}
        cell.lake.append("commits", entry)
        return entry


def _new_revision(cell: Cell, attempt: Attempt, revision: int, slices: str) -> Commit:
    folder = f"runs/{cell.suite.name}/{attempt.run_id}"
    entry = {
        **lineage(cell, attempt),
        "revision": revision,
        "provider": cell.provider.name,
        "model_fingerprint": cell.fingerprint,
        "git_commit": _git_commit(cell.project.root),
        "is_trial": bool(cell.asking.limit),
        "n_cases": len(cell.cases),
        **summary(cell, attempt),
        "cases_part": None if cell.asking.limit else cell.eval_set.part,
        "outputs_part": attempt.part,
        "scores_parts": list(score_parts(cell, attempt).values()),
        "slices_part": slices,
        "manifest_path": f"{folder}/manifest-{revision}.json",
        "results_path": f"{folder}/results-{revision}.jsonl",
    }
    with replacing(cell.lake.root / entry["results_path"]) as scratch:
        write_results(cell, attempt, scratch)
    totals = cell.lake.read("slices", cell.suite.name, [slices]).filter(slice="all")
    manifest = {
        **entry,
        "squer_version": version("squer"),
        "samples": cell.samples,
        "prompt": {"template": cell.prompt.template, "system": cell.prompt.system},
        "model_settings": _public(cell.settings),
        "metrics": {
            name: {"metric": metric.name, "version": metric.full_version}
            | {"settings": _public(metric.model_dump(mode="json", by_alias=True)), **metric.facts()}
            for name, metric in cell.metrics.items()
        },
        "totals": totals.select("metric", "value", "ci_low", "ci_high", "method", "n", "coverage")
        .collect()
        .to_dicts(),
    }
    text = json.dumps(manifest, indent=2, ensure_ascii=False, default=datetime.isoformat)
    write_text(cell.lake.root / entry["manifest_path"], text + "\n")
    return entry


def summary(cell: Cell, attempt: Attempt) -> dict[str, Any]:
    """Counts, money and latency. A sum with an unknown in it is unknown."""
    status = pl.col("status")
    answered = status != "error"

    def total(name: str) -> pl.Expr:
        values = pl.col(name).filter(answered)
        return pl.when(answered.any() & ~values.has_nulls()).then(values.sum()).alias(name)

    versions = pl.col("model_version").drop_nulls().unique().sort().str.join(" + ")
    figures = outputs_of(cell, attempt).select(
        *map(total, ("input_tokens", "output_tokens", "cost_usd", "spent_usd")),
        *((status == kind).sum().alias(f"n_{kind}") for kind in ("empty", "refused", "cut_off")),
        model_version=versions.replace("", cell.model_version),
        started_at=pl.first("started_at"),
        n_answers=answered.sum(),
        n_errors=(~answered).sum(),
        n_reused=pl.sum("is_reused"),
        cost_per_1k_usd=total("cost_usd") / answered.sum() * 1000,
        latency_p95_ms=pl.col("latency_ms").quantile(0.95, "linear"),
    )
    return figures.collect().row(0, named=True)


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
