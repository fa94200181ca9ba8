"""Read and check the cell of a run that the UI or the sensor launched, and set its caps."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from squer_assets.defs.instance import first_try
from squer_assets.errors import InputError
from squer_assets.hashing import digest
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import history
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.plan import Plan, check_metrics, check_ready, plan_cell
from squer_assets.pipeline.references import unwritten, write_references
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.verdict import Gating, check_gates
from squer_assets.project import Project
from squer_assets.providers.limits import Caps

UNATTENDED_BUDGET_USD = 5.0
UNATTENDED_MAX_CALLS = 10_000
COMMAND_TAG, CELL_TAG = "squer/command", "squer/cell"  # on the runs of `squer run --cluster`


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


def _caps(context: dg.AssetExecutionContext, config: CellConfig, cell: Cell) -> Caps | None:
    """The cells of one bump share their caps, and so do those of one backfill."""
    budget, calls, spec = config.budget_usd, config.max_calls, cell.suite.spec
    tags, run_id = context.run.tags, first_try(context.instance, context.run)
    ledger = tags.get("dagster/backfill") or tags.get(COMMAND_TAG, run_id)
    if config.unattended:
        budget = UNATTENDED_BUDGET_USD if spec.budget_usd is None else spec.budget_usd
        calls = UNATTENDED_MAX_CALLS if spec.max_calls is None else spec.max_calls
        rubrics = [rubric.spec.version for rubric in cell.project.rubrics_among(cell.metrics)]
        ledger = digest(cell.eval_set.key, rubrics)
    return (
        None if budget is calls is None else Caps(cell.lake.work / f"{ledger}.caps", budget, calls)
    )
