"""Live counts on standard error: a bar for each cell, or in a log a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from squer_assets.cli.output import say
from squer_assets.pipeline.asking import Progress

_SHOWN = 12  # cells at a time
_LOG_SECONDS = 10


class Board:
    def __init__(self) -> None:
        self.cells: dict[str, Progress] = {}
        self.first_seen: dict[str, tuple[float, int]] = {}

    def busy(self) -> list[tuple[str, Progress, int]]:
        """Each cell with the answers that it has, the unfinished ones first."""
        cells = [(label, p, p.reused + p.done + p.errors) for label, p in self.cells.items()]
        return sorted(cells, key=lambda cell: cell[2] >= cell[1].total)[:_SHOWN]

    def left(self) -> str:
        cells = list(self.cells.values())
        waiting = sum(p.reused + p.done + p.errors < p.total for p in cells)
        return f"{waiting:,} of {len(cells):,} cells still lack answers" if waiting else ""

    def counts(self, label: str, progress: Progress, finished: int) -> str:
        text = f"{finished:,}/{progress.total:,} done"
        text += f", {progress.reused:,} reused, {progress.errors:,} errors"
        if progress.done:
            then, before = self.first_seen.setdefault(label, (time.monotonic(), finished))
            if before < finished < progress.total:
                left = (time.monotonic() - then) / (finished - before) * (progress.total - finished)
                text += f", {left // 60:.0f}:{int(left % 60):02} left"
        return text

    def __rich__(self) -> Table:
        grid = Table.grid(padding=(0, 1))
        for label, progress, finished in self.busy():
            bar = ProgressBar(progress.total, finished, width=12)
            grid.add_row(Text(label), bar, Text(self.counts(label, progress, finished)))
        grid.caption = self.left() if len(self.cells) > _SHOWN else None
        return grid


@contextmanager
def live_progress() -> Iterator[Callable[[dict[str, Progress]], None]]:
    board, ended = Board(), threading.Event()

    def log() -> None:
        while not ended.wait(_LOG_SECONDS):
            for label, progress, finished in board.busy():
                if progress.reused < finished < progress.total:
                    say(f"{label}: {board.counts(label, progress, finished)}", aside=True)
            if left := board.left():
                say(left, aside=True)

    if sys.stderr.isatty():
        with Live(board, console=Console(stderr=True), transient=True, redirect_stdout=False):
            yield board.cells.update
    else:
        threading.Thread(target=log, daemon=True).start()
        yield board.cells.update
        ended.set()
