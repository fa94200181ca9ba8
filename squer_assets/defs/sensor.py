"""The sensor that evaluates each version bump."""

import json
import time
from pathlib import Path

import dagster as dg

from squer_assets.defs.instance import close_dead_runs
from squer_assets.defs.partitions import cell_key, listed_cells, register
from squer_assets.errors import InputError
from squer_assets.lake.store import Lake
from squer_assets.pipeline.cell import Asking
from squer_assets.pipeline.commit import history
from squer_assets.pipeline.plan import check_ready, make_plans
from squer_assets.project import Project
from squer_assets.project.versions import parts, read_lock

QUIET_SECONDS = 3  # a file changed more recently may be half saved


def bumped_cells(project: Project, name: str, launched: str | None) -> list[tuple[str, str]]:
    """The suite's cells, if its version is above all that have been evaluated or launched."""
    suite = project.suite(name)
    version = suite.spec.version
    if launched == version:
        return []
    evaluated = history(Lake(project.root), name).filter(is_trial=False)["dataset_version"].unique()
    if evaluated.is_empty() or parts(version) <= max(map(parts, evaluated)):
        return []
    if version not in read_lock(suite):  # typed by hand, so no hash vouches for the cases
        saved = [
            path.stat().st_mtime for path in (suite.file.path, suite.cases_path) if path.exists()
        ]
        if any(0 <= time.time() - moment < QUIET_SECONDS for moment in saved):
            raise InputError("its files are still being saved")
    plans = make_plans(project, [name], [], Asking(since=0))
    for plan in plans:
        check_ready(plan, suite.spec.budget_usd)
    return [(plan.cell.eval_set.key, plan.cell.model) for plan in plans]


def version_bump_sensor(root: Path, job_name: str) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=job_name, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def version_bumps(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Evaluates a suite's new version, once, if an earlier one has been evaluated."""
        close_dead_runs(context.instance, root)
        launched = json.loads(context.cursor or "{}")
        try:
            project = Project(root)
        except InputError as error:
            return dg.SensorResult(skip_reason=str(error))
        cells, skipped = [], list(project.problems)
        for name in project.suite_paths:
            try:
                found = bumped_cells(project, name, launched.get(name))
            except InputError as error:
                skipped.append(f"Skipped {name}: {error}")
                continue
            cells += found
            if found:
                launched[name] = found[0][0].partition("@")[2]
        register(context.instance, [*listed_cells(project), *cells])
        if not cells:
            return dg.SensorResult(skip_reason="\n".join(skipped) or "No new version.")
        for reason in skipped:
            context.log.warning(reason)
        config = {"ops": {"evaluate_cell": {"config": {"unattended": True}}}}
        requests = [
            dg.RunRequest(run_key=key, partition_key=key, run_config=config)
            for key in (cell_key(*cell) for cell in cells)
        ]
        return dg.SensorResult(run_requests=requests, cursor=json.dumps(launched))

    return version_bumps
