"""Score the days of logged traffic that have work to do."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from squer_assets.errors import InputError, SquerError
from squer_assets.lake.store import Row
from squer_assets.pipeline.drift import drift_of, reference_days
from squer_assets.pipeline.traffic import Traffic
from squer_assets.project import Project


@dataclass(frozen=True)
class Monitored:
    suite: str
    scored: list[str]  # days
    failures: dict[str, str]
    totals: list[Row]  # for each day and metric
    flagged: list[Row]
    reference: list[str]


def monitor(
    suites: Sequence[str],
    first: str,
    last: str,
    budget_usd: float | None,
    max_calls: int | None,
    announce: Callable[[str], None],
) -> list[Monitored]:
    """Each day is a run of the job that the schedule launches."""
    project = Project()
    if not (names := list(suites) or project.log_suites()):
        raise InputError("No suite has `logs`, as in `logs: logs/*.jsonl`.")
    everything = [Traffic(project, name) for name in names]
    for traffic in everything:
        if not traffic.days:
            with traffic.suite.file.at("logs"):
                patterns = ", ".join(traffic.spec.path)
                raise InputError(f"no rows are in {patterns}, counted from the project's folder")
    due = [(traffic, traffic.due(first, last)) for traffic in everything]
    caps, ledger = {"budget_usd": budget_usd, "max_calls": max_calls}, uuid.uuid4().hex
    found: list[Monitored] = []
    for traffic, days in due:
        failures = {}
        for day in days:
            from squer_assets.defs.job import execute_day

            announce(f"{traffic.suite.name} {day}")
            try:
                execute_day(traffic, day, caps, ledger)
            except SquerError as error:
                if isinstance(error, InputError) and not (found or traffic.scored):
                    raise  # nothing has run
                failures[day] = str(error)
        found.append(_outcome(traffic, days, failures, first, last))
    (everything[0].lake.work / f"{ledger}.caps").unlink(missing_ok=True)
    return found


def _outcome(
    traffic: Traffic, scored: list[str], failures: dict[str, str], first: str, last: str
) -> Monitored:
    runs, name, day = traffic.runs(), traffic.suite.name, pl.col("dataset_version")
    days = runs.days.filter(day.is_between(pl.lit(first), pl.lit(last)))
    drift = drift_of(runs, days["dataset_version"])
    verdicts = drift.group_by("run_id", "metric").agg(
        drift=pl.col("verdict").sort_by(pl.col("verdict") == "steady", "p_adjusted").first()
    )
    slices = runs.lake.read("slices", name, days["slices_part"]).filter(slice="all").collect()
    totals = (
        days.select("run_id", day=day)
        .join(slices, "run_id", maintain_order="left_right")
        .join(verdicts, ["run_id", "metric"], "left", maintain_order="left")
    )
    flagged = drift.filter(pl.col("verdict") != "steady").to_dicts()
    reference = reference_days(traffic.spec, runs.days["dataset_version"])
    return Monitored(name, scored, failures, totals.to_dicts(), flagged, reference)
