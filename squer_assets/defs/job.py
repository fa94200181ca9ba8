"""The one job that the CLI, the UI and the sensor all launch."""

import sys
import uuid

import dagster as dg

from squer_assets.defs.assets import Session, eval_sets, evaluate_cell
from squer_assets.defs.instance import alive, close_dead_runs, open_instance
from squer_assets.defs.partitions import cell_key, register
from squer_assets.defs.sensor import version_bump_sensor
from squer_assets.defs.sql_assets import sql_assets
from squer_assets.errors import SquerError
from squer_assets.report.text import printable

JOB = "evaluate"
LOCATION = "squer"  # as in workspace.yaml


def definitions(session: Session) -> dg.Definitions:
    job = dg.define_asset_job(
        JOB,
        selection=dg.AssetSelection.all() - dg.AssetSelection.assets(eval_sets),
        description="Evaluate one model on one version of a suite.",
    )
    return dg.Definitions(
        assets=[eval_sets, evaluate_cell, *sql_assets(session.root)],
        jobs=[job],
        sensors=[version_bump_sensor(session.root, JOB)],
        resources={"session": session, "io_manager": dg.mem_io_manager},
        executor=dg.in_process_executor,  # a process for each step costs seconds
    )


def execute(session: Session) -> None:
    """Run the session's cell in this process, as a run that the UI's history shows."""
    assert session.cell
    root, cell = session.root, (session.cell.eval_set.key, session.cell.model)
    run_id = str(uuid.uuid4())
    with open_instance(root) as instance, alive(root, run_id):
        close_dead_runs(instance, root)
        register(instance, [cell])
        result = (
            definitions(session)
            .resolve_job_def(JOB)
            .execute_in_process(
                instance=instance,
                partition_key=cell_key(*cell),
                run_id=run_id,
                run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                tags={".dagster/repository": f"__repository__@{LOCATION}", "squer/launcher": "cli"},
                raise_on_error=False,
            )
        )
    if session.failure:
        raise SquerError(session.failure)
    for event in result.get_step_failure_events():
        error = event.step_failure_data.error
        assert error
        if error.cls_name == "DagsterExecutionInterruptedError":
            raise KeyboardInterrupt
        if not session.run_id or (
            event.step_key == "evaluate_cell" and error.cls_name != "Failure"
        ):
            raise SquerError((error.cause or error).to_string())
        if error.cls_name != "Failure":
            session.problems.append((error.cause or error).to_string())
    # The run is committed, so trouble in an SQL model does not fail it.
    failed = [
        check
        for check in result.get_asset_check_evaluations()
        if not check.passed and check.asset_key != dg.AssetKey("comparisons")
    ]
    tests = [f"the test {c.check_name} of {c.asset_key.to_user_string()} failed" for c in failed]
    for problem in [*session.problems, *tests]:
        print(printable(f"warning: {problem}"), file=sys.stderr)
