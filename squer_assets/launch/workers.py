"""Run cells, here or each in its own process. Dagster runs in threads deadlock."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from squer_assets.errors import SquerError
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.verdict import Gating
from squer_assets.project import Project
from squer_assets.providers.limits import Caps

# Imported once, by the server that workers are forked from. A fork of this process would not do:
# Polars has started its threads here.
_PRELOADED = [
    "squer_assets.launch.workers",
    "squer_assets.defs.job",
    "squer_assets.defs.storage",
    "aiohttp",
]


class Terms(NamedTuple):
    """What all cells of a command share."""

    caps: Caps | None
    gating: Gating


def run_here(cell: Cell, terms: Terms, progress: Progress) -> str | None:
    """Returns why the cell stopped, if it did."""
    from squer_assets.defs.assets import Session
    from squer_assets.defs.job import execute

    try:
        cell.caps, cell.progress = terms.caps, progress
        execute(Session(cell.project.root, cell, terms.gating))
    except SquerError as error:
        return str(error)
    return None


def run_in_workers(
    cells: list[Cell], terms: Terms, progress: Mapping[str, Progress], jobs: int
) -> dict[str, str | None]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    waiting = cells[::-1]
    running: dict[Any, tuple[str, Any]] = {}
    failures: dict[str, str | None] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                cell = waiting.pop()
                ours, theirs = context.Pipe(duplex=False)
                which = (cell.project.root, cell.eval_set.key, cell.model, cell.asking)
                process = context.Process(
                    target=_work, args=(*which, terms, dict(os.environ), theirs)
                )
                process.start()
                theirs.close()
                running[ours] = cell.label, process
            ready: list[Any] = wait(list(running))
            for pipe in ready:
                label, process = running[pipe]
                try:
                    counts, is_last, failure = pipe.recv()
                    if counts.total:
                        vars(progress[label]).update(vars(counts))
                except EOFError:
                    process.join()
                    is_last, failure = True, f"its process ended with status {process.exitcode}"
                if is_last:
                    failures[label] = failure
                    del running[pipe]
    finally:
        for _, process in running.values():
            os.kill(process.pid, signal.SIGTERM)
        for _, process in running.values():
            process.join(3)
            process.kill()
    return failures


def _work(
    root: Path,
    eval_set: str,
    model: str,
    asking: Asking,
    terms: Terms,
    environment: dict[str, str],
    pipe: Connection,
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.setpgrp()  # Ctrl-C reaches the parent alone, which passes it on once
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    progress, sending, failure = Progress(), threading.Lock(), None

    def report() -> None:
        """Send counts until the parent is gone. A worker must not go on spending without it."""
        parent = multiprocessing.parent_process()
        try:
            while parent and not wait([parent.sentinel], timeout=0.1):
                with sending:
                    pipe.send((progress, False, None))
        finally:
            os._exit(1)

    threading.Thread(target=report, daemon=True).start()
    try:
        project = Project(root)
        failure = run_here(
            Cell(project, load_eval_set(project, eval_set), model, asking), terms, progress
        )
    except SquerError as error:
        failure = str(error)
    except KeyboardInterrupt:
        os._exit(130)
    sending.acquire()
    sys.stdout.flush()
    pipe.send((progress, True, failure))
    os._exit(0)  # a call that timed out is not waited for
