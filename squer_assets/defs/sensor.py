"""The sensor that evaluates each version bump."""

import json
import time
from pathlib import Path

import dagster as dg

from squer_assets.defs.instance import close_dead_runs
from squer_assets.defs.partitions import cell_key, listed_cells, register
from squer_assets.errors import InputError
from squer_assets.pipeline.attempts import last_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.plan import check_ready, make_plans
from squer_assets.pipeline.runs import Runs
from squer_assets.project import Project
from squer_assets.project.rubrics import RubricFile
from squer_assets.project.suite import Suite
from squer_assets.project.versions import parts, read_lock_file

QUIET_SECONDS = 3  # a file changed more recently may be half saved
_SCORING = [
    dg.AssetKey(name) for name in ("metric_scores", "slice_tables", "run_manifests", "comparisons")
]


def _check_quiet(*paths: Path) -> None:
    """For a version typed by hand, no hash vouches for the files."""
    saved = [path.stat().st_mtime for path in paths if path.exists()]
    if any(0 <= time.time() - moment < QUIET_SECONDS for moment in saved):
        raise InputError("its files are still being saved")


def bumped(
    project: Project, name: str, launched: str | None
) -> tuple[str, list[Cell], bool] | None:
    """What stands for the suite's new versions, its cells, and whether only a rubric is new.

    A version is new if it is above all that have been evaluated, and there are some.
    """
    suite = project.suite(name)
    if suite.spec.logs:
        return None
    rubrics = project.rubrics_among(project.metrics(suite))
    version = suite.spec.version
    state = " ".join([version, *(f"{rubric.name}@{rubric.spec.version}" for rubric in rubrics)])
    if launched == state or not (runs := Runs(project, suite)).last():
        return None
    highest = max(map(parts, runs.table["dataset_version"].unique()))
    is_rescoring = parts(version) == highest and bool(rubrics)
    if is_rescoring:
        entries = [
            e
            for run in runs.current(dataset_version=version)
            for e in run.manifest["metrics"].values()
        ]
        used = {
            rubric: [
                parts(e["version"].partition("+")[0]) for e in entries if e["metric"] == rubric.name
            ]
            for rubric in rubrics
        }
        if not any(
            before and parts(rubric.spec.version) > max(before) for rubric, before in used.items()
        ):
            return None
    elif parts(version) <= highest:
        return state, [], False  # so the next tick need not read the lake
    versioned: list[Suite | RubricFile] = [suite, *rubrics]
    for item in versioned:
        if item.spec.version not in read_lock_file(item.lock_path):
            _check_quiet(item.file.path, suite.cases_path)
    plans = make_plans(project, [name], [], Asking(since=0))
    if is_rescoring:  # stored answers are scored again, and no model is asked
        if not (cells := [plan.cell for plan in plans if last_attempt(plan.cell)]):
            raise InputError(
                "its prompt or models have changed since its last run. Use `squer run`."
            )
        return state, cells, True
    for plan in plans:
        check_ready(plan, suite.spec.budget_usd)
    return state, [plan.cell for plan in plans], False


def version_bump_sensor(root: Path, job_name: str) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=job_name, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def version_bumps(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Evaluates a suite's or a rubric's new version, once, if an earlier one was evaluated."""
        close_dead_runs(context.instance, root)
        launched = json.loads(context.cursor or "{}")
        try:
            project = Project(root)
        except InputError as error:
            return dg.SensorResult(skip_reason=str(error))
        requests, skipped, cells = [], list(project.problems), listed_cells(project)
        config = {"ops": {"evaluate_cell": {"config": {"unattended": True}}}}
        for name in project.suite_paths:
            try:
                found = bumped(project, name, launched.get(name))
            except InputError as error:
                skipped.append(f"Skipped {name}: {error}")
                continue
            if found:
                launched[name], due, is_rescoring = found
                for cell in due:
                    cells.append((cell.eval_set.key, cell.model))
                    key = cell_key(*cells[-1])
                    requests.append(
                        dg.RunRequest(
                            run_key=f"{key} {launched[name]}",
                            partition_key=key,
                            run_config=config,
                            asset_selection=_SCORING if is_rescoring else None,
                        )
                    )
        register(context.instance, cells)
        if not requests:
            reason = "\n".join(skipped) or "No new version."
            return dg.SensorResult(skip_reason=reason, cursor=json.dumps(launched))
        for reason in skipped:
            context.log.warning(reason)
        return dg.SensorResult(run_requests=requests, cursor=json.dumps(launched))

    return version_bumps
