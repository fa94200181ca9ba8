"""Decide whether a cell is done, resumes its last run, or starts a new one."""

from dataclasses import dataclass, replace

import polars as pl

from squer_assets.errors import SquerError
from squer_assets.metrics.rubric import Pairwise
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.subject import Subject

STOPPED = "stopped: "


@dataclass(frozen=True)
class Attempt:
    """One set of outputs of a run. Retrying the run's errors makes the next attempt."""

    key: str
    generation: int
    number: int
    is_fresh: bool = False
    errors: int = 0
    rejected: int = 0
    unasked: int = 0  # the errors that a stop of the run has left
    request_key: str | None = None  # of its first answer

    @property
    def run_id(self) -> str:
        return f"{self.key}-{self.generation}"

    @property
    def part(self) -> str:
        return f"{self.run_id}-{self.number}"


def outputs_of(subject: Subject, attempt: Attempt) -> pl.LazyFrame:
    return subject.lake.read("outputs", subject.suite.name, [attempt.part])


def last_attempt(cell: Cell) -> Attempt | None:
    parts = cell.lake.parts("outputs", cell.suite.name, f"{cell.key}-")
    if not parts:
        return None
    generation, number = max(tuple(map(int, part.split("-")[1:])) for part in parts)
    counts = outputs_of(cell, Attempt(cell.key, generation, number)).select(
        pl.col("is_fresh", "request_key").first(),
        errors=(pl.col("status") == "error").sum(),
        rejected=pl.col("is_rejected").sum(),
        unasked=pl.col("error").str.starts_with(STOPPED).sum(),
    )
    return Attempt(cell.key, generation, number, **counts.collect().row(0, named=True))


def stored_attempt(cell: Cell) -> Attempt:
    if attempt := last_attempt(cell):
        return attempt
    raise SquerError(f"{cell.label} has no answers yet. Materialize provider_outputs first.")


def _is_open(cell: Cell, last: Attempt) -> bool:
    """A run whose retry gained nothing is over: a case that always fails must not pin the rest."""
    if not last.errors or last.number == 1:
        return bool(last.errors)
    before = outputs_of(cell, replace(last, number=last.number - 1)).filter(status="error")
    return bool(before.select(pl.len()).collect().item() > last.errors)


def next_attempt(cell: Cell, last: Attempt | None) -> Attempt | None:
    """The attempt that is due after `last`, if any."""
    fresh = cell.asking.fresh and not cell.is_recorded
    if last is None:
        return Attempt(cell.key, 1, 1, fresh)
    if cell.content:
        return None if last.request_key == cell.content else Attempt(cell.key, 1, last.number + 1)
    written = cell.lake.written_at("outputs", cell.suite.name, last.part)
    if fresh:  # it resumes only a fresh run, and only while a retry can mend something
        is_due = not (
            last.is_fresh and (last.errors > last.rejected or written > cell.asking.since)
        )
    else:
        is_due = not (
            cell.provider.is_reusable or _is_open(cell, last) or written > cell.asking.since
        )
    if is_due:
        return Attempt(cell.key, last.generation + 1, 1, fresh)
    has_rivals = any(isinstance(metric, Pairwise) for metric in cell.metrics.values())
    if has_rivals and 0 < cell.asking.since < written:
        return None  # each of its rivals asks for it, and one try is enough for them all
    if last.errors and not cell.is_recorded:
        return Attempt(cell.key, last.generation, last.number + 1, last.is_fresh)
    return None
