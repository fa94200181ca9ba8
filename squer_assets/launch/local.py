"""Run a command's cells on this machine."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from squer_assets.errors import SquerError
from squer_assets.lake.catalog import connect
from squer_assets.launch.workers import Task, Workers
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.attempts import last_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.plan import Plan
from squer_assets.pipeline.verdict import Gating
from squer_assets.project import Project
from squer_assets.providers.limits import Caps


class Terms(NamedTuple):
    """What all cells of a command share."""

    caps: Caps | None
    gating: Gating
    command: str


def _run_cell(
    cell: Cell, terms: Terms, progress: Progress, *, with_sql: bool = False
) -> str | None:
    from squer_assets.defs.assets import Session
    from squer_assets.defs.job import execute

    try:
        cell.caps, cell.progress = terms.caps, progress
        execute(Session(cell.project.root, cell, terms.gating), terms.command, with_sql=with_sql)
    except SquerError as error:
        return str(error)
    return None


def _run_sql_models(root: Path, committed: dict[str, str], command: str, _: Progress) -> None:
    from squer_assets.defs.assets import Session
    from squer_assets.defs.job import execute

    execute(Session(root, committed=committed), command, with_sql=True)


def _cell_task(cell: Cell, terms: Terms) -> Task:
    """A cell cannot be sent to another process, so that one reads its files again."""
    return partial(
        _load_and_run, cell.project.root, cell.eval_set.key, cell.model, cell.asking, terms
    )


def _load_and_run(
    root: Path, eval_set: str, model: str, asking: Asking, terms: Terms, progress: Progress
) -> str | None:
    project = Project(root)
    return _run_cell(
        Cell(project, load_eval_set(project, eval_set), model, asking), terms, progress
    )


def _fitting_jobs(plans: list[Plan], jobs: int) -> int:
    """Each process holds its own copy of the cases, and together they get half of the memory.

    More processes than cores pay only where they wait for calls.
    """
    cases = max((plan.cell.cases.cells.estimated_size() for plan in plans), default=0)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    waiting = sum(bool(len(plan.calls) or plan.cell.judges) for plan in plans)
    useful = min(len(plans), max(waiting, os.cpu_count() or 1))
    return min(jobs, useful, int(memory / 2 / (3 * cases + 2**27)))


def _is_learned(plan: Plan) -> bool:
    return any(metric.is_learned for metric in plan.cell.metrics.values())


def run_locally(
    todo: list[Plan], terms: Terms, progress: Mapping[str, Progress], jobs: int
) -> dict[str, str | None]:
    """The SQL models cost as much as a small cell, so several cells share one run of them."""
    cells, root = [plan.cell for plan in todo], todo[0].cell.project.root
    # A cell that only has a learned metric to compute stays here, where its model is loaded.
    away = [plan for plan in todo if len(plan.calls) or not _is_learned(plan)]
    away = away if (jobs := _fitting_jobs(away, jobs)) > 1 else []
    with ThreadPoolExecutor(1) as aside, closing(Workers(jobs)) as workers:
        aside.submit(lambda: connect(root).close())  # builds the catalog while Dagster loads
        failures = workers.run({p.cell.label: _cell_task(p.cell, terms) for p in away}, progress)
        for cell in (cell for cell in cells if cell.label not in failures):
            own = progress[cell.label]
            failures[cell.label] = _run_cell(cell, terms, own, with_sql=len(cells) == 1)
        if len(cells) > 1:
            ran = {attempt.run_id: c.suite.name for c in cells if (attempt := last_attempt(c))}
            task = partial(_run_sql_models, root, ran, terms.command)
            if not away:
                task(Progress())
            elif failure := workers.run({"": task}, {"": Progress()})[""]:
                raise SquerError(failure)
    return failures
