"""A pool of processes that report their progress. Dagster runs in threads deadlock."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

from squer_assets.errors import SquerError
from squer_assets.garbage import rare_collections
from squer_assets.pipeline.asking import Progress

Task = Callable[[Progress], str | None]  # returns why it stopped, if it did

# Imported once, by the server that workers are forked from. A fork of this process would not do:
# Polars has started its threads here.
_PRELOADED = [
    "squer_assets.launch.local",
    "squer_assets.defs.job",
    "squer_assets.defs.storage",
    "aiohttp",
]


class Workers:
    """Each starts when it is needed, and takes one task after another: its first is slow."""

    def __init__(self, jobs: int) -> None:
        self.jobs, self.processes = jobs, dict[Any, Any]()  # by pipe

    def _start(self) -> Connection:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(dict(os.environ), theirs))
        process.start()
        theirs.close()
        self.processes[ours] = process
        return ours

    def run(
        self, tasks: Mapping[str, Task], progress: Mapping[str, Progress]
    ) -> dict[str, str | None]:
        waiting, running, failures = list(tasks)[::-1], dict[Any, str](), dict[str, str | None]()
        while waiting or running:
            while waiting and len(running) < self.jobs:
                pipe = next((p for p in self.processes if p not in running), None) or self._start()
                running[pipe] = waiting.pop()
                pipe.send(tasks[running[pipe]])
            ready: list[Any] = wait(list(running))
            for pipe in ready:
                try:
                    counts, state, failure = pipe.recv()
                    if counts.total:
                        vars(progress[running[pipe]]).update(vars(counts))
                except (EOFError, ConnectionError):
                    (process := self.processes[pipe]).join()
                    state, failure = "gone", f"its process ended with status {process.exitcode}"
                if state != "busy":
                    failures[running.pop(pipe)] = failure
                if state == "gone":
                    del self.processes[pipe]
        return failures

    def close(self) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            process.join(3)
            process.kill()


@rare_collections()
def _serve(environment: dict[str, str], pipe: Connection) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.setpgrp()  # Ctrl-C reaches the parent alone, which passes it on once
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    busy, sending = list[Progress](), threading.Lock()

    def report() -> None:
        """Send counts until the parent is gone. A worker must not go on spending without it."""
        parent = multiprocessing.parent_process()
        try:
            while parent and not wait([parent.sentinel], timeout=0.1):
                with sending:
                    for progress in busy:
                        pipe.send((progress, "busy", None))
        finally:
            os._exit(1)

    threading.Thread(target=report, daemon=True).start()
    try:
        while True:
            task = pipe.recv()
            busy.append(Progress())
            try:
                failure = task(busy[0])
            except SquerError as error:
                failure = str(error)
            is_last = "torch" in sys.modules  # only an exit frees a local model's memory
            with sending:
                sys.stdout.flush()
                pipe.send((busy.pop(), "gone" if is_last else "free", failure))
            if is_last:
                os._exit(0)
    except (KeyboardInterrupt, EOFError):
        os._exit(130)  # a call that timed out is not waited for
