"""What a command comes to."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.pipeline.agreement import agreement
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.attempts import last_attempt
from squer_assets.pipeline.commit import missing, newest_revision
from squer_assets.pipeline.plan import Plan
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.slice import slices_part
from squer_assets.pipeline.verdict import Gating, Verdict, judge
from squer_assets.report.html import write_report
from squer_assets.report.results import RunReport, run_report

_RUN_FIGURES = ("run_id", "suite", "dataset_version", "model", "latency_p95_ms", "cost_per_1k_usd")
_TOTAL_FIGURES = ("metric", "value", "ci_low", "ci_high", "n", "coverage")


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    progress: Progress
    report: RunReport | None
    failure: str | None
    verdict: Verdict | None

    @property
    def is_complete(self) -> bool:
        return not self.failure and bool(self.report and not missing(self.report.commit))


@dataclass(frozen=True)
class Result:
    outcomes: list[Outcome]
    reports: list[Path]
    agreement: list[dict[str, Any]]  # of the judges with people, where there are labels
    notes: list[str] = field(default_factory=list)  # on the calls that belong to no run

    @property
    def verdicts(self) -> list[Verdict]:
        return [outcome.verdict for outcome in self.outcomes if outcome.verdict]

    @property
    def exit_code(self) -> int:
        """0; 1 if a gate failed; 3 if answers are missing, and the same call resumes the run."""
        if not all(outcome.is_complete for outcome in self.outcomes):
            return 3
        return 0 if all(verdict.passed for verdict in self.verdicts) else 1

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


def conclude(
    plans: list[Plan],
    progress: dict[str, Progress],
    failures: dict[str, str | None],
    gating: Gating,
) -> Result:
    """Read each cell's result from the lake, now that all have ended, and write the reports."""
    outcomes, reports, agreed = [], [], []
    for _, group in groupby(plans, lambda plan: plan.cell.eval_set.key):
        own = list(group)
        first = own[0].cell
        runs = Runs(first.project, first.suite, first.eval_set)
        ended = [
            _outcome(p, runs, progress[p.cell.label], failures.get(p.cell.label), gating)
            for p in own
        ]
        outcomes += ended
        if known := {o.verdict.run.commit["run_id"]: o.verdict for o in ended if o.verdict}:
            version = {
                "dataset_version": first.eval_set.version,
                "dataset_hash": first.eval_set.hash,
            }
            shown = [
                known.get(run.commit["run_id"]) or judge(run, Gating(is_on=False))
                for run in runs.current(**version)
            ]
            agreed += agreement([verdict.run for verdict in shown])
            reports.append(write_report(shown))
    return Result(outcomes, reports, agreed)


def _outcome(
    plan: Plan, runs: Runs, progress: Progress, failure: str | None, gating: Gating
) -> Outcome:
    cell = plan.cell
    attempt = last_attempt(cell)
    entry = attempt and newest_revision(runs.commits, attempt.run_id)
    if not (attempt and entry and entry["slices_part"] == slices_part(cell, attempt)):
        failure = (
            failure or "its files changed as it started. Run the command again to see the result."
        )
    if not (attempt and entry) or (
        failure and not (attempt.errors and entry["outputs_part"] == attempt.part)
    ):
        return Outcome(plan, progress, None, failure, None)
    run = runs.last(run_id=attempt.run_id)
    report = run_report(runs.lake, entry, runs.commits)
    return Outcome(plan, progress, report, failure, judge(run, gating) if run else None)
