"""The report: one HTML file that needs no network."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from squer_assets import text
from squer_assets.files import write_text
from squer_assets.hashing import digest, file_digest
from squer_assets.pipeline.agreement import agreement
from squer_assets.pipeline.runs import Run
from squer_assets.pipeline.verdict import Verdict
from squer_assets.report import verdicts
from squer_assets.report.agreement import agreement_lines
from squer_assets.report.case_grid import case_grid
from squer_assets.report.charts import chart_kit
from squer_assets.report.results import run_report

if TYPE_CHECKING:
    from jinja2 import Template

_PAGE = Path(__file__).with_name("page")
HISTORY = 200  # runs in the history chart


def write_report(found: list[Verdict], path: Path | None = None) -> Path:
    """The report of one suite's verdicts. One that is up to date is left as it is."""
    runs = found[0].run.runs
    path = path or runs.lake.root / "reports" / f"{runs.suite.name}.html"
    content = [[v.run.commit["slices_part"], *verdicts.verdict_lines(v)] for v in found]
    content.append(sorted(runs.lake.parts("labels", runs.suite.name)))
    sources = [file_digest(source) for source in sorted(_PAGE.iterdir())]
    signature = digest(content, len(runs.commits), runs.suite.file.text, sources)
    head = f"<!doctype html><!-- {signature} -->\n"
    if path.exists():
        with path.open("rb") as file:
            if file.readline() == head.encode():
                return path
    write_text(path, head + _render(found))
    return path


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined

    jinja = Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        bytecode_cache=FileSystemBytecodeCache(),
    )
    return jinja.get_template("report.html")


def _render(found: list[Verdict]) -> str:
    shown = [verdict.run for verdict in found]
    runs = shown[0].runs
    comparisons = [comparison for verdict in found for comparison in verdict.comparisons]
    comparisons.sort(key=lambda comparison: comparison.kind == "previous")
    columns = list(shown)
    for comparison in comparisons:
        if isinstance(comparison.old, Run) and comparison.old not in columns:
            columns.append(comparison.old)
    grid, in_grid = case_grid(columns, comparisons)
    ids = [run.commit["run_id"] for run in columns]
    specs, vega = chart_kit()
    data = {
        "charts": list(_charts(shown)),
        "columns": [
            {
                "name": run.model + " (previous)" * (run not in shown),
                "metrics": list(run.manifest["metrics"]),
            }
            for run in columns
        ],
        "shown": list(range(len(shown))),
        "views": [
            {
                "name": verdicts.title(c),
                "is_main": c.kind != "previous" or comparisons[0].kind == "previous",
                "columns": [
                    ids.index(r.commit["run_id"]) for r in (c.old, c.new) if isinstance(r, Run)
                ],
            }
            for c in comparisons
        ],
    }
    return _template().render(
        suite=runs.suite,
        first=shown[0].commit,
        found=found,
        comparisons=comparisons,
        shown=shown,
        notes={run.model: run_report(runs.lake, run.commit, runs.commits).notes for run in shown},
        classes=list(_details(shown, "classes")),
        thresholds=list(_details(shown, "threshold")),
        agreed=list(agreement_lines(agreement(shown))),
        in_grid=in_grid,
        text=text,
        verdicts=verdicts,
        scripts={"grid": grid, "data": json.dumps(data).replace("<", r"\u003c"), "specs": specs},
        vega=vega,
        style=(_PAGE / "report.css").read_text(encoding="utf-8"),
        program=(_PAGE / "report.js").read_text(encoding="utf-8"),
    )


def _details(runs: list[Run], kind: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """For each metric that has this kind of table, its rows from all the runs."""
    rows = pl.concat(run.read("details") for run in runs).filter(kind=kind).collect()
    seen = []
    for (metric,), group in rows.group_by("metric", maintain_order=True):
        table = [
            {"model": model, **json.loads(row)}
            for model, row in group.select("model", "row").rows()
        ]
        if table not in seen:  # pr_auc and roc_auc draw the same curve
            seen.append(table)
            yield str(metric), table


def _charts(shown: list[Run]) -> Iterator[dict[str, Any]]:
    runs = shown[0].runs
    recent = runs.table.sort("started_at").tail(HISTORY)
    totals = (
        runs.lake.read("slices", runs.suite.name, recent["slices_part"])
        .filter(slice="all")
        .collect()
    )
    facts = recent.select(
        "run_id", "dataset_version", "started_at", "latency_p95_ms", "cost_per_1k_usd"
    )
    totals = facts.join(totals, on="run_id", maintain_order="left").drop_nulls("value")
    current = {run.commit["run_id"]: index for index, run in enumerate(shown)}
    for metric, entry in shown[0].manifest["metrics"].items():
        own = totals.filter(metric=metric, metric_version=entry["version"])
        nth = pl.int_range(1, pl.len() + 1).over("model", "dataset_version")
        points = [_point(row) for row in own.with_columns(nth=nth).to_dicts()]
        now = sorted(
            (p for p in points if p["run_id"] in current), key=lambda p: current[p["run_id"]]
        )
        if now:
            has_latency = all(point["latency"] is not None for point in now)
            has_cost = has_latency and all(point["dollars"] is not None for point in now)
            spec = "quality" + "_latency" * has_latency + "_cost" * has_cost
            lower = " (lower is better)" * (own["direction"][0] == "lower")
            yield {"section": "quality", "spec": spec, "title": metric + lower, "rows": now}
        if len({point["run"] for point in points}) > 1:
            yield {"section": "history", "spec": "history", "title": metric, "rows": points}
    for kind, name in {"pr_curve": "Precision and recall", "reliability": "Reliability"}.items():
        for metric, rows in _details(shown, kind):
            yield {"section": "curves", "spec": kind, "title": f"{name} ({metric})", "rows": rows}


def _point(row: dict[str, Any]) -> dict[str, Any]:
    latency, cost = row["latency_p95_ms"], row["cost_per_1k_usd"]
    return {
        **{name: row[name] for name in ("model", "run_id", "value", "ci_low", "ci_high")},
        "interval": text.interval(row),
        "latency": latency and latency / 1000,
        "p95": text.duration(latency),
        "dollars": cost,
        "cost": text.dollars(cost),
        "label": text.number(row["value"]) + ("" if cost is None else f" · {text.dollars(cost)}"),
        "run": row["dataset_version"] + (f" #{row['nth']}" if row["nth"] > 1 else ""),
        "started": f"{row['started_at']:%Y-%m-%d %H:%M} UTC",
    }
