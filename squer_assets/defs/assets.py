"""The partitioned assets. Those of a cell share one step, and any one can run alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl
from pydantic import Field

from squer_assets.defs import metadata
from squer_assets.defs.partitions import CELLS, EVAL_SETS, cell_key
from squer_assets.errors import InputError, SquerError, explain
from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.pipeline.attempts import stored_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import commit, history, summary
from squer_assets.pipeline.eval_sets import EvalSet, freeze, load_eval_set
from squer_assets.pipeline.generate import Progress, generate
from squer_assets.pipeline.plan import check_metrics, check_ready, plan_cell
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.score import score
from squer_assets.pipeline.slice import slice_scores
from squer_assets.pipeline.verdict import Gating, check_gates, judge
from squer_assets.project import Project
from squer_assets.providers.limits import Caps
from squer_assets.report import ci
from squer_assets.report.results import run_report

UNATTENDED_BUDGET_USD = 5.0
UNATTENDED_MAX_CALLS = 10_000


@dataclass
class Session:
    """What a run works on. The CLI hands over the cell that it has already read and checked."""

    root: Path
    cell: Cell | None = None
    caps: Caps | None = None
    progress: Progress = field(default_factory=Progress)
    gating: Gating = field(default_factory=Gating)
    run_id: str | None = None  # the lake's, once there is one
    failure: str | None = None
    problems: list[str] = field(default_factory=list)  # with the SQL models


class CellConfig(dg.Config):
    fresh: bool = Field(False, description="Ask the model again, and add a run.")
    budget_usd: float | None = Field(None, description="Spend at most this much.")
    max_calls: int | None = Field(None, description="Make at most this many calls.")
    unattended: bool = Field(
        False, description="Hold all cells of the version to the suite's caps."
    )


def _spec(name: str, upstream: str, table: str, description: str) -> dg.AssetSpec:
    return dg.AssetSpec(
        name,
        deps=[upstream],
        description=description,
        metadata=metadata.column_schema(table),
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
            "comparisons",
            "Paired differences. In SQL: `comparisons`.",
        ),
    ],
    check_specs=[dg.AssetCheckSpec("gates", asset="comparisons", description="The suite's gates.")],
    can_subset=True,
    required_resource_keys={"session"},
)
def evaluate_cell(context: dg.AssetExecutionContext, config: CellConfig) -> Iterator[Any]:
    session: Session = context.resources.session
    try:
        if cell := session.cell or _load(context, config, session):
            for result in _steps(context, cell, session):
                if not cell.asking.limit:  # a trial's figures must not pass for the partition's
                    yield result
    except (SquerError, OSError) as error:
        session.failure = explain(error)
        raise dg.Failure(session.failure, allow_retries=False) from None


def _load(context: dg.AssetExecutionContext, config: CellConfig, session: Session) -> Cell | None:
    """The cell of a run that the UI or the sensor launched."""
    assert isinstance(context.partition_key, dg.MultiPartitionKey)
    keys = context.partition_key.keys_by_dimension
    project = Project(session.root)
    suite = project.suite(keys["eval_set"].partition("@")[0])
    if keys["model"] not in suite.spec.models:
        message = f"{suite.name} does not list the model {keys['model']}, so it is not asked."
        if "dagster/backfill" not in context.run.tags:
            raise InputError(message)
        context.log.warning(message)
        return None
    record = context.instance.get_run_record_by_id(context.run.run_id)
    since = 0 if config.unattended or not record else record.create_timestamp.timestamp()
    eval_set = load_eval_set(project, keys["eval_set"])
    cell = Cell(project, eval_set, keys["model"], Asking(fresh=config.fresh, since=since))
    budget, calls = config.budget_usd, config.max_calls
    ledger = context.run.tags.get("dagster/backfill", context.run.run_id)
    if config.unattended:
        budget, calls, ledger = suite.spec.budget_usd, suite.spec.max_calls, digest(eval_set.key)
    if dg.AssetKey("provider_outputs") in context.selected_asset_keys:
        plan = plan_cell(cell, history(cell.lake, suite.name))
        check_ready(plan, budget)
        check_metrics(plan)
        check_gates(cell, Runs(project, suite), suite.spec.models, session.gating)
    if config.unattended:
        budget = UNATTENDED_BUDGET_USD if budget is None else budget
        calls = UNATTENDED_MAX_CALLS if calls is None else calls
    if budget is not None or calls is not None:
        session.caps = Caps(cell.lake.work / f"{ledger}.caps", budget, calls)
    return cell


def _steps(context: dg.AssetExecutionContext, cell: Cell, session: Session) -> Iterator[Any]:
    selected = {key.to_user_string() for key in context.selected_asset_keys}
    lake, suite = cell.lake, cell.suite.name

    def made(asset: str, version: str, facts: dict[str, Any]) -> Any:
        return dg.MaterializeResult(
            asset_key=asset, metadata=facts, data_version=dg.DataVersion(version)
        )

    if "provider_outputs" in selected:
        _see_to_eval_set(context, cell)
        attempt = generate(cell, session.caps, session.progress)
        facts = metadata.run_facts(summary(cell, attempt))
        yield made("provider_outputs", attempt.part, {"run_id": attempt.run_id, **facts})
    else:
        attempt = stored_attempt(cell)
    if "metric_scores" in selected:
        parts = list(score(cell, attempt).values())
        counts = lake.read("scores", suite, parts).group_by("metric", "metric_version", "status")
        table = counts.agg(scores=pl.len()).sort("metric", "status").collect()
        rows = {"dagster/partition_row_count": int(table["scores"].sum())}
        yield made("metric_scores", digest(parts), {**rows, "scores": metadata.preview(table)})
    if "slice_tables" in selected:
        part = slice_scores(cell, attempt)
        slices = lake.read("slices", suite, [part]).collect().to_dicts()
        yield made("slice_tables", part, {"results": metadata.results_table(slices)})
    if "run_manifests" in selected:
        entry = commit(cell, attempt)
        session.run_id = attempt.run_id
        report = run_report(lake, entry, history(lake, suite))
        facts = {
            "results": metadata.results_table(report.totals),
            **{
                row["metric"]: round(row["value"], 4)
                for row in report.totals
                if "." not in row["metric"] and row["value"] is not None
            },
            **metadata.run_facts(entry),
            **({"notes": "\n".join(report.notes)} if report.notes else {}),
            "run_id": attempt.run_id,
            "manifest": dg.MetadataValue.path(lake.root / entry["manifest_path"]),
        }
        yield made("run_manifests", entry["slices_part"], facts)
    if "comparisons" in selected or context.selected_asset_check_keys:
        yield from _verdicts(context, cell, attempt.run_id, session.gating)
    if attempt.errors and "provider_outputs" in selected:
        raise dg.Failure(
            f"{attempt.errors:,} answers are missing. Materialize the cell again to retry them.",
            allow_retries=False,
        )


def _verdicts(
    context: dg.AssetExecutionContext, cell: Cell, run_id: str, gating: Gating
) -> Iterator[Any]:
    """Cells finish in any order, so a baseline's cell compares the others that have finished."""
    runs = Runs(cell.project, cell.suite, cell.eval_set)
    if cell.is_trial:
        return
    if not (run := runs.last(run_id=run_id)):
        raise SquerError(f"{cell.label} has no committed run. Materialize run_manifests first.")
    others = (runs.last(model=m, **run.version) for m in cell.suite.spec.models if m != cell.model)
    found = [judge(each, gating) for each in (run, *filter(None, others))]
    if dg.AssetKey("comparisons") in context.selected_asset_keys:
        for verdict in found if cell.model == cell.suite.spec.baseline_model else found[:1]:
            facts = metadata.verdict_facts(verdict)
            content = digest(
                [
                    [c.old.commit["slices_part"] for c in verdict.comparisons],
                    verdict.run.commit["slices_part"],
                ]
            )
            if verdict.run is run:
                yield dg.MaterializeResult(
                    asset_key="comparisons", metadata=facts, data_version=dg.DataVersion(content)
                )
            else:
                partition, tags = (
                    cell_key(cell.eval_set.key, verdict.run.model),
                    {"dagster/data_version": content},
                )
                context.instance.report_runless_asset_event(
                    dg.AssetMaterialization(
                        "comparisons", partition=partition, metadata=facts, tags=tags
                    )
                )
    if context.selected_asset_check_keys:
        # A check has no partitions, so it speaks for every model of this suite and version.
        gated = [verdict for verdict in found if verdict.gates and not verdict.is_waiting]
        yield dg.AssetCheckResult(
            asset_key="comparisons",
            check_name="gates",
            passed=all(verdict.passed for verdict in gated),
            metadata={"eval_set": cell.eval_set.key}
            | {v.run.model: dg.MetadataValue.md(ci.gates_markdown(v)) for v in gated},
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
