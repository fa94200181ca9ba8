"""Run the cells that a command asks for. The CLI and `squer_assets.run` both come here."""

import time
import uuid
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

from squer_assets.lake.store import Lake
from squer_assets.launch.result import Result, conclude
from squer_assets.launch.workers import Terms, run_here, run_in_workers
from squer_assets.pipeline.cell import Asking
from squer_assets.pipeline.eval_sets import freeze
from squer_assets.pipeline.generate import Progress
from squer_assets.pipeline.plan import Plan, check_metrics, check_ready, make_plans
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.verdict import Gating, check_gates
from squer_assets.project import Project
from squer_assets.providers.limits import Caps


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
    against: Path | str | None = None,
    gates: bool = True,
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
    gating = Gating(Path(against).resolve() if against else None, gates and not limit)
    for _, group in groupby((plan.cell for plan in plans), lambda cell: cell.eval_set.key):
        cells = list(group)
        runs = Runs(loaded, cells[0].suite)
        for cell in cells:
            check_gates(cell, runs, [other.model for other in cells], gating)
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
    terms = Terms(caps, gating)
    try:
        # A cell that only has a learned metric to compute stays here, where its model is loaded.
        away = [plan.cell for plan in todo if len(plan.calls) or not _is_learned(plan)]
        away = away if min(jobs, len(away)) > 1 else []
        failures = run_in_workers(away, terms, progress, jobs) if away else {}
        for cell in (plan.cell for plan in todo if plan.cell not in away):
            failures[cell.label] = run_here(cell, terms, progress[cell.label])
    finally:
        ledger.unlink(missing_ok=True)
    return conclude(plans, progress, failures, gating)
