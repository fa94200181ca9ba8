"""A few runs' scores in a small file to commit, for a CI runner that has no lake."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.metrics import METRICS, Metric
from squer_assets.metrics.scoring import SCORED
from squer_assets.pipeline.commit import missing
from squer_assets.pipeline.runs import Run, Runs
from squer_assets.project.suite import Suite
from squer_assets.yamlfile import label, reading

FORMAT = 1
_SCORES: dict[str, Any] = {
    "case_id": pl.String,
    "sample": pl.Int64,
    **{k: SCORED[k] for k in ("metric", "value", "stats")},
}


@dataclass(frozen=True)
class SavedRun:
    """It answers the same questions as a Run, as far as a comparison asks them."""

    manifest: dict[str, Any]
    cases: list[list[Any]]  # id, content hash, [[latency, cost]], [[metric, sample, value, stats]]
    metrics: list[str]

    @property
    def commit(self) -> dict[str, Any]:
        return self.manifest

    @property
    def model(self) -> str:
        return str(self.manifest["model"])

    def scores(self) -> pl.LazyFrame:
        rows = [
            (case_id, sample, self.metrics[metric], value, stats[0] if stats else None)
            for case_id, _, _, scores in self.cases
            for metric, sample, value, *stats in scores
        ]
        return pl.LazyFrame(rows, _SCORES, orient="row")

    def answers(self) -> pl.LazyFrame:
        rows = [(case_id, *answer) for case_id, _, answers, _ in self.cases for answer in answers]
        return pl.LazyFrame(
            rows, {"case_id": str, "latency_ms": float, "cost_usd": float}, orient="row"
        )

    def contents(self, columns: list[str]) -> pl.DataFrame:
        return pl.DataFrame([case[:2] for case in self.cases], ["case_id", "content"], orient="row")


def runs_to_save(runs: Runs, models: list[str]) -> list[Run]:
    """Of the suite's own version and models, though others may have been tried since."""
    spec = runs.suite.spec
    own = {"dataset_version": spec.version} if runs.last(dataset_version=spec.version) else {}
    current = runs.current(**own)
    chosen = [run for run in current if run.model in (models or spec.models)]
    return chosen if models else chosen or current


def save_baseline(runs: list[Run], path: Path, *, keep_others: bool = False) -> None:
    """It holds ids, hashes and numbers, and none of the cases' or the answers' text."""
    saved, suites = list(map(_saved, runs)), {run.commit["suite"] for run in runs}
    if keep_others and path.exists():
        saved += [run for run in load_baseline(path) if run.manifest["suite"] not in suites]
    texts = map(_text, sorted(saved, key=lambda run: run.manifest["suite"]))
    write_text(path, f'{{"format": {FORMAT}, "runs": [\n' + ",\n".join(texts) + "\n]}\n")


def _short(value: float) -> float:
    return int(value) if value.is_integer() else value


def _saved(run: Run) -> SavedRun:
    if missing(run.commit):
        raise InputError(f"the run of {run.model} is incomplete. Finish it with `squer run`.")
    cases: dict[str, list[Any]] = {
        case_id: [case_id, content, [], []]
        for case_id, content in run.contents(run.manifest["case_columns"]).iter_rows()
    }
    is_left = pl.col("case_id").is_in(list(cases))  # by a purge
    for case_id, latency, cost in run.answers().filter(is_left).collect().iter_rows():
        cases[case_id][2].append([latency and round(latency), cost])
    untested = [
        name for name in run.manifest["metrics"] if not getattr(run.metric(name), "has_test", True)
    ]
    scores = (
        run.scores()
        .filter(is_left, ~(pl.col("metric").is_in(untested) & pl.col("stats").is_not_null()))
        .collect()
    )
    metrics = {
        name: index for index, name in enumerate(scores["metric"].unique(maintain_order=True))
    }
    for case_id, sample, metric, value, stats in scores.iter_rows():
        more = [] if stats is None else [list(map(_short, stats))]
        cases[case_id][3].append([metrics[metric], sample, _short(value), *more])
    return SavedRun(run.manifest, list(cases.values()), list(metrics))


def _text(run: SavedRun) -> str:
    head = json.dumps({"manifest": run.manifest, "metrics": run.metrics}, ensure_ascii=False)
    lines = (json.dumps(case, separators=(",", ":"), ensure_ascii=False) for case in run.cases)
    return f'{head[:-1]}, "cases": [\n' + ",\n".join(lines) + "\n]}"


def load_baseline(path: Path) -> list[SavedRun]:
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise InputError(f"{label(path)} was saved by a later SQUER. Upgrade this one.")
        return [SavedRun(**run) for run in data["runs"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{label(path)} is not a file from `squer baseline save`") from None


def pick_saved(saved: list[SavedRun], suite: Suite, model: str) -> SavedRun | None:
    """The same model's run, or else the baseline model's; failing those, the best.

    A suite's only model is the one that ships, so it is always held to the best.
    """
    own = {run.model: run for run in saved if run.manifest["suite"] == suite.name}
    alike = own.get(model) or own.get(suite.spec.baseline_model or "")
    if alike and len(suite.spec.models) > 1:
        return alike
    gated = [gate.metric for gate in suite.spec.gates if gate.kind == "max_regression"]
    ranked = sorted(own.values(), key=lambda run: run is not alike)  # which wins a tie
    return max(ranked, key=lambda run: _merit(run, next(iter(gated), None)), default=None)


def _merit(run: SavedRun, metric: str | None) -> float:
    """Its total on that metric, or else on its first, signed so that more is better."""
    totals = (row for row in run.manifest["totals"] if metric in (None, row["metric"]))
    if not (total := next(totals, None)) or total["value"] is None:
        return -math.inf
    name, _, part = total["metric"].partition(".")
    kind = METRICS.classes.get(run.manifest["metrics"][name]["metric"], Metric)
    is_lower = kind.part_directions.get(part, kind.direction) == "lower"
    return float(-total["value"] if is_lower else total["value"])
