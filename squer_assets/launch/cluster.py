"""Queue cells for the Celery workers, and wait for them."""

import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableRepository
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

from squer_assets.defs.assets import Session
from squer_assets.defs.instance import celery_launcher, open_instance
from squer_assets.defs.job import JOB, LOCATION, definitions
from squer_assets.defs.loading import CELL_TAG, COMMAND_TAG
from squer_assets.defs.partitions import CELLS, cell_key, register
from squer_assets.defs.worker import WORKER_TAG
from squer_assets.errors import InputError
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.cell import Cell
from squer_assets.providers.limits import Caps
from squer_assets.text import printable

PATIENCE = 30  # seconds without a running cell, before saying what they wait for


def check_cluster(cells: Sequence[Cell]) -> None:
    """Refuse what a worker cannot run."""
    for cell in cells:
        if cell.is_trial:
            raise InputError("A trial runs on this machine: use --limit without --cluster.")
        if cell.model not in cell.suite.spec.models:
            raise InputError(f"{cell.suite.name} must list {cell.model} for workers to run it.")
    with open_instance(cells[0].project.root) as instance:
        celery_launcher(instance)


def run_on_cluster(
    cells: Sequence[Cell], caps: Caps | None, progress: Mapping[str, Progress]
) -> dict[str, str | None]:
    """Returns why each cell stopped, if it did."""
    command = caps.ledger.stem if caps else uuid.uuid4().hex
    with open_instance(cells[0].project.root) as instance:
        try:
            _submit(instance, cells, caps, command)
            runs = _wait(instance, command)
        except KeyboardInterrupt:
            _cancel(instance, command)
            raise
        return {
            cell.label: _outcome(instance, runs[cell.key], progress[cell.label]) for cell in cells
        }


def _submit(
    instance: dg.DagsterInstance, cells: Sequence[Cell], caps: Caps | None, command: str
) -> None:
    job = definitions(Session(cells[0].project.root)).resolve_job_def(JOB)
    location = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(LOCATION), "__repository__")
    code = ReconstructableRepository.for_module("squer_assets.defs.definitions", "defs")
    limits = {"budget_usd": caps.budget_usd, "max_calls": caps.max_calls} if caps else {}
    register(instance, [(cell.eval_set.key, cell.model) for cell in cells])
    for cell in cells:
        config = {"fresh": cell.asking.fresh, **limits}
        run = instance.create_run_for_job(
            job,
            run_config={"ops": {"evaluate_cell": {"config": config}}},
            tags={
                **CELLS.get_tags_for_partition_key(cell_key(cell.eval_set.key, cell.model)),
                COMMAND_TAG: command,
                CELL_TAG: cell.key,
                "squer/launcher": "cli",
                "dagster/retry_strategy": "ALL_STEPS",
            },
            remote_job_origin=RemoteJobOrigin(location, JOB),
            job_code_origin=code.get_reconstructable_job(JOB).get_python_origin(),
        )
        instance.report_dagster_event(dg.DagsterEvent.job_enqueue(run), run.run_id)


def _newest(instance: dg.DagsterInstance, command: str) -> dict[str, dg.DagsterRun]:
    """By cell. A retry takes the place of the run whose worker died."""
    runs = instance.get_runs(dg.RunsFilter(tags={COMMAND_TAG: command}), ascending=True)
    return {run.tags[CELL_TAG]: run for run in runs}


def _wait(instance: dg.DagsterInstance, command: str) -> dict[str, dg.DagsterRun]:
    def has_ended(run: dg.DagsterRun) -> bool:
        if instance.run_retries_enabled and run.status == dg.DagsterRunStatus.FAILURE:
            return run.tags.get("dagster/will_retry") == "false"
        return run.is_finished

    hint_at, told = time.monotonic() + PATIENCE, set()
    while not all(map(has_ended, (runs := _newest(instance, command)).values())):
        for run in runs.values():
            if run.status == dg.DagsterRunStatus.STARTED and run.run_id not in told:
                told.add(run.run_id)
                cell = run.tags["dagster/partition"].replace("|", " ")
                print(printable(f"{cell}: running on {run.tags.get(WORKER_TAG)}"), file=sys.stderr)
        if any(run.status == dg.DagsterRunStatus.STARTED for run in runs.values()):
            hint_at = time.monotonic() + PATIENCE
        elif time.monotonic() > hint_at:
            is_taken = any(run.status == dg.DagsterRunStatus.STARTING for run in runs.values())
            wanted = "a free `squer worker`" if is_taken else "the run queue of `squer ui`"
            print(f"Waiting for {wanted}.", file=sys.stderr)
            hint_at = float("inf")
        time.sleep(0.5)
    return runs


def _cancel(instance: dg.DagsterInstance, command: str) -> None:
    for run in _newest(instance, command).values():
        if not run.is_finished:
            instance.report_run_canceled(run)
            if "dagster-celery/task_id" in run.tags:
                instance.run_launcher.terminate(run.run_id)


def _outcome(instance: dg.DagsterInstance, run: dg.DagsterRun, progress: Progress) -> str | None:
    """Fill in the cell's counts. Returns why it did not commit, if it did not."""
    kinds = dg.DagsterEventType
    wanted = {kinds.ASSET_MATERIALIZATION, kinds.STEP_FAILURE, kinds.RUN_FAILURE}
    for entry in instance.all_logs(run.run_id, of_type=wanted):
        event = entry.get_dagster_event()
        if event.asset_key == dg.AssetKey("run_manifests"):
            facts: Mapping[str, Any] = event.step_materialization_data.materialization.metadata
            progress.reused = max(progress.reused, facts["reused"].value)
            progress.done = max(facts["answers"].value - progress.reused, 0)
            return None
        if event.is_step_failure:
            error, told = event.step_failure_data.error, event.step_failure_data.user_failure_data
            return told.description if told else str(error and (error.cause or error))
        if event.is_run_failure:
            return f"{event.message} See run {run.run_id} in the UI."
    return "it was canceled"
