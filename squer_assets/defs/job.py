"""The one job that the CLI, the UI and the sensor all launch."""

import sys
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any

import dagster as dg

from squer_assets.defs.assets import Session, eval_sets, evaluate_cell
from squer_assets.defs.instance import alive, close_dead_runs, open_instance
from squer_assets.defs.loading import COMMAND_TAG
from squer_assets.defs.partitions import cell_key, register
from squer_assets.defs.production import asset_name, monitoring
from squer_assets.defs.sensor import version_bump_sensor
from squer_assets.defs.sql_assets import sql_assets
from squer_assets.errors import SquerError, explain
from squer_assets.pipeline.traffic import Traffic
from squer_assets.text import printable

JOB = "evaluate"
LOCATION = "squer"  # as in workspace.yaml


def definitions(session: Session, *others: dg.Definitions) -> dg.Definitions:
    own = _evaluating([evaluate_cell, *sql_assets(session.root)])
    sensor = dg.Definitions(sensors=[version_bump_sensor(session.root, JOB)])
    return dg.Definitions.merge(_runtime(session), own, sensor, *others)


def _evaluating(assets: list[dg.AssetsDefinition]) -> dg.Definitions:
    about = "Evaluate one model on one version of a suite."
    job = dg.define_asset_job(JOB, assets, description=about)
    return dg.Definitions(assets=[eval_sets, *assets], jobs=[job])


def _runtime(session: Session) -> dg.Definitions:
    return dg.Definitions(
        resources={"session": session, "io_manager": dg.mem_io_manager},
        executor=dg.in_process_executor,  # a process for each step costs seconds
    )


def execute_day(traffic: Traffic, day: str, caps: dict[str, float | None], ledger: str) -> None:
    session, name = Session(traffic.project.root, traffic=traffic), traffic.suite.name
    own = monitoring(session.root, name, traffic.days[0], traffic.spec.schedule)
    key = asset_name(name)
    job = dg.Definitions.merge(_runtime(session), own).resolve_job_def(f"{key}_job")
    _execute(session, job, day, {key: {"config": caps}}, ledger)


def execute(session: Session, command: str, *, with_sql: bool) -> None:
    """The session's cell, if it has one, and then the SQL models, if they are asked for."""
    cell = session.cell
    if assets := [evaluate_cell] * bool(cell) + (sql_assets(session.root) if with_sql else []):
        job = dg.Definitions.merge(_runtime(session), _evaluating(assets)).resolve_job_def(JOB)
        _execute(
            session, job, cell_key(cell.eval_set.key, cell.model) if cell else None, {}, command
        )


@lru_cache(maxsize=1)
def _instance_for(root: Path, command: str) -> dg.DagsterInstance:
    """Opening it takes as long as a small cell, so a command's runs in one process share it."""
    return open_instance(root)


def _execute(
    session: Session,
    job: dg.JobDefinition,
    key: str | None,
    ops: dict[str, Any],
    command: str,
) -> None:
    """Run a job in this process, as a run that the UI's history shows."""
    root, run_id = session.root, str(uuid.uuid4())
    origin = {".dagster/repository": f"__repository__@{LOCATION}", "squer/launcher": "cli"}
    instance = _instance_for(root, command)
    with alive(root, run_id):
        close_dead_runs(instance, root)
        if session.cell:
            register(instance, [(session.cell.eval_set.key, session.cell.model)])
        result = job.execute_in_process(
            instance=instance,
            partition_key=key,
            run_id=run_id,
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}, "ops": ops},
            tags={**origin, COMMAND_TAG: command},
            raise_on_error=False,
        )
    if error := session.error:
        raise error if isinstance(error, SquerError) else SquerError(explain(error))
    for event in result.get_step_failure_events():
        failure = event.step_failure_data.error
        assert failure
        if failure.cls_name == "DagsterExecutionInterruptedError":
            raise KeyboardInterrupt
        if not session.committed or (
            event.step_key != "sql_models" and failure.cls_name != "Failure"
        ):
            raise SquerError((failure.cause or failure).to_string())
        if failure.cls_name != "Failure":
            session.problems.append((failure.cause or failure).to_string())
    # The run is committed, so trouble in an SQL model does not fail it.
    failed = [
        check
        for check in result.get_asset_check_evaluations()
        if not check.passed
        and check.asset_key != dg.AssetKey("comparisons")
        and not session.traffic
    ]
    tests = [f"the test {c.check_name} of {c.asset_key.to_user_string()} failed" for c in failed]
    for problem in [*session.problems, *tests]:
        print(printable(f"warning: {problem}"), file=sys.stderr)
