"""The partitioned assets. Those of a cell share one step, and any one can run alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from squer_assets.defs import metadata
from squer_assets.defs.loading import CellConfig, load_cell
from squer_assets.defs.partitions import CELLS, EVAL_SETS
from squer_assets.defs.verdicts import verdict_results
from squer_assets.errors import SquerError, explain
from squer_assets.garbage import rare_collections
from squer_assets.hashing import digest
from squer_assets.lake.compaction import tidy
from squer_assets.lake.store import Lake
from squer_assets.pipeline.attempts import stored_attempt
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.commit import commit, history, summary
from squer_assets.pipeline.eval_sets import EvalSet, freeze, load_eval_set
from squer_assets.pipeline.generate import generate
from squer_assets.pipeline.score import has_judge_errors, score
from squer_assets.pipeline.slice import slice_scores
from squer_assets.pipeline.traffic import Traffic
from squer_assets.pipeline.verdict import Gating
from squer_assets.project import Project
from squer_assets.report.results import run_report


@dataclass
class Session:
    """What a run works on. The CLI hands over the cell that it has already read and checked."""

    root: Path
    cell: Cell | None = None
    gating: Gating = field(default_factory=Gating)
    traffic: Traffic | None = None
    committed: dict[str, str] = field(default_factory=dict)  # the lake's runs, and their suites
    error: Exception | None = None
    problems: list[str] = field(default_factory=list)  # with the SQL models


def _spec(name: str, upstream: str, table: str | None, description: str) -> dg.AssetSpec:
    return dg.AssetSpec(
        name,
        deps=[upstream],
        description=description,
        metadata=metadata.column_schema(table) if table else {},
        group_name="evaluation",
        kinds={"parquet"},
        partitions_def=CELLS,
        skippable=True,
    )


def _eval_set_event(eval_set: EvalSet) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        "eval_sets",
        partition=eval_set.key,
        metadata=metadata.eval_set_facts(eval_set),
        tags={"dagster/data_version": eval_set.hash},
    )


@dg.asset(
    partitions_def=EVAL_SETS,
    group_name="evaluation",
    kinds={"parquet"},
    metadata=metadata.column_schema("cases"),
    required_resource_keys={"session"},
)
def eval_sets(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """The cases of a suite's version, frozen by their hash. In SQL: `cases`."""
    root = context.resources.session.root
    try:
        eval_set = load_eval_set(Project(root), context.partition_key)
        freeze(Lake(root), eval_set)
    except SquerError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    facts = metadata.eval_set_facts(eval_set)
    return dg.MaterializeResult(metadata=facts, data_version=dg.DataVersion(eval_set.hash))


@dg.multi_asset(
    specs=[
        _spec(
            "provider_outputs", "eval_sets", "outputs", "The model's answers. In SQL: `outputs`."
        ),
        _spec(
            "metric_scores", "provider_outputs", "scores", "Each answer's scores. In SQL: `scores`."
        ),
        _spec(
            "slice_tables",
            "metric_scores",
            "slices",
            "Totals with 95% intervals. In SQL: `slices`.",
        ),
        _spec("run_manifests", "slice_tables", "commits", "The committed run. In SQL: `runs`."),
        _spec(
            "comparisons",
            "run_manifests",
            None,  # in the UI, its many columns would push the verdict off the page
            "Paired differences. In SQL: `comparisons`.",
        ),
    ],
    check_specs=[
        dg.AssetCheckSpec(
            "regressions",
            asset="comparisons",
            description="Nothing is worse than in the previous run.",
        ),
        dg.AssetCheckSpec("gates", asset="comparisons", description="The suite's gates."),
        dg.AssetCheckSpec(
            "judge_agreement",
            asset="comparisons",
            description="Judges agree with people's labels, and these are recent.",
        ),
    ],
    can_subset=True,
    required_resource_keys={"session"},
)
def evaluate_cell(context: dg.AssetExecutionContext, config: CellConfig) -> Iterator[Any]:
    session: Session = context.resources.session
    lake = Lake(session.root)
    try:
        with lake.in_use(), rare_collections():
            if cell := session.cell or load_cell(context, config, session.root):
                for result in _steps(context, cell, session):
                    if not cell.asking.limit:  # a trial's figures must not pass for the partition's
                        yield result
            tidy(lake)
    except (SquerError, OSError) as error:
        session.error = error
        raise dg.Failure(explain(error), allow_retries=False) from None


def _steps(context: dg.AssetExecutionContext, cell: Cell, session: Session) -> Iterator[Any]:
    selected = {key.to_user_string() for key in context.selected_asset_keys}
    lake, suite = cell.lake, cell.suite.name

    def made(asset: str, version: str, facts: dict[str, Any]) -> Any:
        return dg.MaterializeResult(
            asset_key=asset, metadata=facts, data_version=dg.DataVersion(version)
        )

    if "provider_outputs" in selected:
        _see_to_eval_set(context, cell)
        attempt = generate(cell)
        facts = metadata.run_facts(summary(cell, attempt))
        yield made("provider_outputs", attempt.part, {"run_id": attempt.run_id, **facts})
    else:
        attempt = stored_attempt(cell)
    if "metric_scores" in selected:
        scored = score(cell, attempt, retry=True)
        parts = list(scored.values())
        counts = lake.read("scores", suite, parts).group_by("metric", "metric_version", "status")
        table = counts.agg(scores=pl.len()).sort("metric", "status").collect()
        rows = {"dagster/partition_row_count": int(table["scores"].sum())}
        yield made("metric_scores", digest(parts), {**rows, "scores": metadata.preview(table)})
    if "slice_tables" in selected:
        part = slice_scores(cell, attempt)
        slices = lake.rows("slices", suite, [part])
        yield made("slice_tables", part, {"results": metadata.results_table(slices)})
    if "run_manifests" in selected:
        entry = commit(cell, attempt)
        session.committed[attempt.run_id] = suite
        report = run_report(lake, entry, history(lake, suite))
        facts = {
            **metadata.total_facts(report.totals),
            **metadata.run_facts(entry),
            **({"notes": "\n".join(report.notes)} if report.notes else {}),
            "run_id": attempt.run_id,
            "manifest": dg.MetadataValue.path(lake.root / entry["manifest_path"]),
        }
        yield made("run_manifests", entry["slices_part"], facts)
    if "comparisons" in selected or context.selected_asset_check_keys:
        yield from verdict_results(context, cell, attempt.run_id, session.gating)
    if "metric_scores" in selected and any(
        has_judge_errors(cell, *item) for item in scored.items()
    ):
        raise dg.Failure(
            "A judge failed on some answers. Materialize the cell again to retry them.",
            allow_retries=False,
        )
    if attempt.errors and "provider_outputs" in selected:
        raise dg.Failure(
            f"{attempt.errors:,} answers are missing. Materialize the cell again to retry them.",
            allow_retries=False,
        )


def _see_to_eval_set(context: dg.AssetExecutionContext, cell: Cell) -> None:
    """One run cannot hold assets of one and of two dimensions, so a cell reports its eval set."""
    if cell.asking.limit:
        return
    freeze(cell.lake, cell.eval_set)
    wanted = dg.AssetRecordsFilter(dg.AssetKey("eval_sets"), asset_partitions=[cell.eval_set.key])
    with cell.lake.lock("report", cell.eval_set.key):
        if not context.instance.fetch_materializations(wanted, limit=1).records:
            context.instance.report_runless_asset_event(_eval_set_event(cell.eval_set))
