"""Read and check the cell of a run that the UI or the sensor launched, and set its caps."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from squer_assets.defs.instance import first_try
from squer_assets.errors import InputError
from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import history
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.plan import Plan, check_metrics, check_ready, plan_cell
from squer_assets.pipeline.references import unwritten, write_references
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.verdict import Gating, check_gates
from squer_assets.project import Project
from squer_assets.project.suite import Suite
from squer_assets.providers.limits import Caps

UNATTENDED_BUDGET_USD = 5.0
UNATTENDED_MAX_CALLS = 10_000
COMMAND_TAG = "squer/command"  # on the runs that one command, or one tick of a schedule, starts
CELL_TAG = "squer/cell"  # on those of `squer run --cluster`


class CellConfig(dg.Config):
    fresh: bool = Field(False, description="Ask the model again, and add a run.")
    budget_usd: float | None = Field(None, description="Spend at most this much.")
    max_calls: int | None = Field(None, description="Make at most this many calls.")
    unattended: bool = Field(False, description="Hold the version's cells to the suite's caps.")


def load_cell(context: dg.AssetExecutionContext, config: CellConfig, root: Path) -> Cell | None:
    assert isinstance(context.partition_key, dg.MultiPartitionKey)
    key, model = (context.partition_key.keys_by_dimension[name] for name in ("eval_set", "model"))
    project = Project(root)
    suite = project.suite(key.partition("@")[0])
    if model not in suite.spec.models:
        message = f"{suite.name} does not list the model {model}, so it is not asked."
        if "dagster/backfill" not in context.run.tags:
            raise InputError(message)
        context.log.warning(message)
        return None
    record = context.instance.get_run_record_by_id(first_try(context.instance, context.run))
    since = 0 if config.unattended or not record else record.create_timestamp.timestamp()
    cell = Cell(
        project, load_eval_set(project, key), model, Asking(fresh=config.fresh, since=since)
    )
    stated = suite.spec.budget_usd if config.unattended else config.budget_usd
    selected = {asset.to_user_string() for asset in context.selected_asset_keys}
    if "provider_outputs" in selected:
        check_ready(plan_cell(cell, history(cell.lake, suite.name)), stated)
        if COMMAND_TAG not in context.run.tags:  # a command checks the gates that it was given
            check_gates(cell, Runs(project, suite), suite.spec.models, Gating())
    if selected & {"provider_outputs", "metric_scores"}:
        check_metrics(cell, stated)
    caps = _caps(context, config, cell)
    if "provider_outputs" in selected and (due := unwritten(project, cell.eval_set, None)):
        check_ready(Plan(*due), stated)
        write_references(project, key, None, caps)
        cell = Cell(project, load_eval_set(project, key), model, cell.asking)
    if context.run.tags.get(CELL_TAG, cell.key) != cell.key:
        raise InputError(f"the cases, prompt or model in {root} differ from those it was sent from")
    cell.caps = caps
    return cell


def ledger_of(context: dg.AssetExecutionContext) -> str:
    """The runs of one backfill, command or tick share their caps, and so do a run's retries."""
    tags = context.run.tags
    shared = tags.get("dagster/backfill") or tags.get(COMMAND_TAG)
    return shared or first_try(context.instance, context.run)


def unattended_caps(
    lake: Lake, suite: Suite, ledger: str, budget: float | None = None, calls: int | None = None
) -> Caps:
    """The caps that are given, or else the suite's, or else the defaults."""
    budgets = budget, suite.spec.budget_usd, UNATTENDED_BUDGET_USD
    counts = calls, suite.spec.max_calls, UNATTENDED_MAX_CALLS
    return Caps(
        lake.work / f"{ledger}.caps",
        next(cap for cap in budgets if cap is not None),
        next(cap for cap in counts if cap is not None),
    )


def _caps(context: dg.AssetExecutionContext, config: CellConfig, cell: Cell) -> Caps | None:
    """The cells of one bump share their caps."""
    if config.unattended:
        rubrics = [rubric.spec.version for rubric in cell.project.rubrics_among(cell.metrics)]
        return unattended_caps(cell.lake, cell.suite, digest(cell.eval_set.key, rubrics))
    budget, calls = config.budget_usd, config.max_calls
    ledger = ledger_of(context)
    return (
        None if budget is calls is None else Caps(cell.lake.work / f"{ledger}.caps", budget, calls)
    )
