"""Run the cells that a command asks for. The CLI and `squer_assets.run` both come here."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from squer_assets.garbage import rare_collections
from squer_assets.lake.store import Lake
from squer_assets.launch.local import Terms, run_locally
from squer_assets.launch.result import Result, conclude
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.cell import Asking
from squer_assets.pipeline.eval_sets import freeze
from squer_assets.pipeline.plan import Plan, check_metrics, check_ready, make_plans
from squer_assets.pipeline.references import unwritten, write_references
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.verdict import Gating, check_gates
from squer_assets.project import Project
from squer_assets.providers.limits import Caps


@rare_collections()
def run(
    suites: Sequence[str] | str = (),
    *,
    models: Sequence[str] | str = (),
    limit: int | None = None,
    fresh: bool = False,
    jobs: int = 1,
    cluster: bool = False,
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
    suites, models = ([names] if isinstance(names, str) else names for names in (suites, models))
    gating = Gating(Path(against).resolve() if against else None, gates and not limit)
    ledger = lake.work / f"{uuid.uuid4().hex}.caps"
    terms = Terms(
        None if budget_usd is max_calls is None else Caps(ledger, budget_usd, max_calls),
        gating,
        ledger.stem,
    )
    with lake.in_use(), ExitStack() as stack:
        stack.callback(ledger.unlink, missing_ok=True)
        plans = make_plans(loaded, suites, models, asking)
        if cluster:
            from squer_assets.launch.cluster import check_cluster

            check_cluster([plan.cell for plan in plans])
        unreferenced = _check(plans, budget_usd, gating)
        notes = [write_references(loaded, key, limit, terms.caps) for key in unreferenced]
        if unreferenced:
            plans = make_plans(loaded, suites, models, asking)
        progress = {plan.cell.label: Progress(plan.answers, plan.reused) for plan in plans}
        if not cluster:
            watch({p.cell.label: progress[p.cell.label] for p in plans if not p.is_unchanged})
        failures = _run_cells(plans, terms, progress, jobs, cluster)
        return replace(conclude(plans, progress, failures, gating), notes=[*filter(None, notes)])


def _check(plans: list[Plan], budget_usd: float | None, gating: Gating) -> list[str]:
    """Refuse whatever would fail. Returns the eval sets that have references to write."""
    unreferenced = []
    for key, group in groupby(plans, lambda plan: plan.cell.eval_set.key):
        own = list(group)
        first = own[0].cell
        runs = Runs(first.project, first.suite)
        for plan in own:
            check_ready(plan, budget_usd)
            check_gates(plan.cell, runs, [other.cell.model for other in own], gating)
        if found := unwritten(first.project, first.eval_set, first.asking.limit):
            check_ready(Plan(*found), budget_usd)
            unreferenced.append(key)
    for plan in plans:  # last, since it is slow
        if not plan.is_unchanged:
            check_metrics(plan.cell, budget_usd)
    return unreferenced


def _run_cells(
    plans: list[Plan], terms: Terms, progress: dict[str, Progress], jobs: int, cluster: bool
) -> dict[str, str | None]:
    for cell in {plan.cell.eval_set.key: plan.cell for plan in plans}.values():
        if not cell.is_trial:
            freeze(cell.lake, cell.eval_set)
    todo = [plan for plan in plans if not plan.is_unchanged]
    if cluster and todo:
        from squer_assets.launch.cluster import run_on_cluster

        return run_on_cluster([plan.cell for plan in todo], terms.caps, progress)
    return run_locally(todo, terms, progress, jobs) if todo else {}
