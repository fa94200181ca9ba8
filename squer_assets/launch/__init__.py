"""Run the cells that a command asks for. The CLI and `squer_assets.run` both come here."""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.lake.store import Lake
from squer_assets.launch.workers import run_here, run_in_workers
from squer_assets.pipeline.attempts import last_attempt
from squer_assets.pipeline.cell import Asking
from squer_assets.pipeline.commit import history, newest_revision
from squer_assets.pipeline.eval_sets import freeze
from squer_assets.pipeline.generate import Progress
from squer_assets.pipeline.plan import Plan, check_metrics, check_ready, make_plans
from squer_assets.pipeline.slice import slices_part
from squer_assets.project import Project
from squer_assets.providers.limits import Caps
from squer_assets.report.results import RunReport, run_report

_RUN_FIGURES = ("run_id", "suite", "dataset_version", "model", "latency_p95_ms", "cost_per_1k_usd")
_TOTAL_FIGURES = ("metric", "value", "ci_low", "ci_high", "n", "coverage")


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    progress: Progress
    report: RunReport | None
    failure: str | None

    @property
    def is_complete(self) -> bool:
        return not self.failure and bool(self.report and not self.report.commit["n_errors"])


@dataclass(frozen=True)
class Result:
    outcomes: list[Outcome]

    @property
    def exit_code(self) -> int:
        """0, or 3 if answers are missing: the same call resumes the run."""
        return 0 if all(outcome.is_complete for outcome in self.outcomes) else 3

    @property
    def failures(self) -> dict[str, str]:
        """Why cells stopped without a result."""
        return {o.plan.cell.label: o.failure for o in self.outcomes if o.failure}

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [
            {name: (report.commit | total)[name] for name in _RUN_FIGURES + _TOTAL_FIGURES}
            for report in (outcome.report for outcome in self.outcomes)
            if report
            for total in report.totals
        ]

    @property
    def table(self) -> pl.DataFrame:
        """A row for each suite, model and metric."""
        return pl.DataFrame(self.rows, _RUN_FIGURES + _TOTAL_FIGURES, infer_schema_length=None)


def _is_learned(plan: Plan) -> bool:
    return any(metric.is_learned for metric in plan.cell.metrics.values())


def run(
    suites: Sequence[str] | str = (),
    *,
    models: Sequence[str] | str = (),
    limit: int | None = None,
    fresh: bool = False,
    jobs: int = 1,
    budget_usd: float | None = None,
    max_calls: int | None = None,
    project: Path | str = ".",
    watch: Callable[[dict[str, Progress]], None] = lambda _: None,
) -> Result:
    """Evaluate suites, as `squer run` does. Bad input raises InputError before any call.

    With more than one job, cells run in other processes, so a script needs the usual
    `if __name__ == "__main__":` guard. `watch` is given each cell's live counts.
    """
    asking = Asking(limit, fresh, since=time.time())
    loaded = Project(project)
    lake = Lake(loaded.root)
    chosen = ([names] if isinstance(names, str) else names for names in (suites, models))
    plans = make_plans(loaded, next(chosen), next(chosen), asking)
    for plan in plans:
        check_ready(plan, budget_usd)
    for plan in plans:
        if not plan.is_unchanged:
            check_metrics(plan)
    if not limit:
        for eval_set in {plan.cell.eval_set.key: plan.cell.eval_set for plan in plans}.values():
            freeze(lake, eval_set)
    todo = [plan for plan in plans if not plan.is_unchanged]
    progress = {p.cell.label: Progress(p.answers, p.reused) for p in plans}
    watch({plan.cell.label: progress[plan.cell.label] for plan in todo})
    ledger = lake.work / f"{uuid.uuid4().hex}.caps"
    caps = None if budget_usd is max_calls is None else Caps(ledger, budget_usd, max_calls)
    try:
        # A cell that only has a learned metric to compute stays here, where its model is loaded.
        away = [plan.cell for plan in todo if len(plan.calls) or not _is_learned(plan)]
        away = away if min(jobs, len(away)) > 1 else []
        failures = run_in_workers(away, caps, progress, jobs) if away else {}
        for cell in (plan.cell for plan in todo if plan.cell not in away):
            failures[cell.label] = run_here(cell, caps, progress[cell.label])
    finally:
        ledger.unlink(missing_ok=True)
    commits = {suite: history(lake, suite) for suite in {plan.cell.suite.name for plan in plans}}
    outcomes = []
    for plan in plans:
        cell, report = plan.cell, None
        failure, log = failures.get(cell.label), commits[cell.suite.name]
        attempt = last_attempt(cell)
        entry = attempt and newest_revision(log, attempt.run_id)
        if attempt and entry and entry["slices_part"] == slices_part(cell, attempt):
            report = None if failure and not attempt.errors else run_report(lake, entry, log)
        elif not failure:
            failure = "its files changed as it started. Run the command again to see the result."
        outcomes.append(Outcome(plan, progress[cell.label], report, failure))
    return Result(outcomes)
