"""Flag the days and slices of logged traffic that differ from the reference days."""

from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.store import Row
from squer_assets.pipeline.runs import Runs
from squer_assets.project.suite import LogSpec
from squer_assets.stats.family import with_verdicts
from squer_assets.stats.periods import Period, difference, period_of

ALPHA = 0.001  # for a day, so that a steady month passes at least 97 times in 100
REFERENCE_DAYS, FEWEST_DAYS = 7, 3
FEWEST_ROWS = 20  # of a slice on the day
COVERAGE = "(coverage)"  # stands for the slice, where the share of scored rows is tested
_KEY = ("metric", "metric_version", "slice", "slice_value")


def reference_days(spec: LogSpec, days: Iterable[str]) -> list[str]:
    if spec.reference:
        first, last = map(str, spec.reference)
        return [day for day in sorted(days) if first <= day <= last]
    return sorted(days)[:REFERENCE_DAYS]


def _with_coverage(rows: list[Row]) -> list[Row]:
    """In an outage, the answers that are left may be as good as ever."""
    totals = (row for row in rows if row["slice"] == "all" and "." not in row["metric"])
    shape = {"slice": COVERAGE, "direction": "higher", "ci_low": 0}
    return rows + [row | shape | {"value": row["coverage"], "n": row["n_cases"]} for row in totals]


def drift_rows(day: list[Row], reference: list[Row], min_change: float = 0) -> list[Row]:
    """Both are rows of `slices`. All of a day's tests are one family."""

    def period(row: Row) -> Period:
        if row["slice"] == COVERAGE:
            return Period(row["value"], row["n"])
        return period_of(*(row[name] for name in ("value", "ci_low", "ci_high", "n", "method")))

    before: dict[tuple[str, ...], list[Row]] = {}
    for row in _with_coverage(reference):
        if row["ci_low"] is not None:
            before.setdefault(tuple(row[name] for name in _KEY), []).append(row)
    rows = []
    for row in _with_coverage(day):
        olds = before.get(tuple(row[name] for name in _KEY), [])
        is_testable = row["ci_low"] is not None and row["n"] >= FEWEST_ROWS
        if is_testable and len(olds) >= FEWEST_DAYS:
            found = difference([period(row)], [period(old) for old in olds])
            rows.append(
                {name: row[name] for name in ("metric", "direction", *_KEY[2:], "n", "value")}
                | {"reference_days": len(olds), "reference_n": sum(old["n"] for old in olds)}
                | {"reference_value": found.old, "delta": found.new - found.old, "p_value": found.p}
            )
    for row in (rows := with_verdicts(rows, ALPHA)):
        if row["verdict"] == "unclear" or abs(row["delta"]) <= min_change:
            row["verdict"] = "steady"
    # Coverage alone must not vouch for a metric whose total has no test.
    tested = {row["metric"] for row in rows if row["slice"] != COVERAGE}
    return [row for row in rows if row["metric"] in tested or row["verdict"] == "worse"]


def _check_drift(runs: Runs) -> dict[str, str]:
    """Bring each day's check up to date, since days arrive in any order. Returns their parts."""
    lake, suite, spec = runs.lake, runs.suite.name, runs.suite.spec.logs
    assert spec
    days = {row["dataset_version"]: row for row in runs.days.to_dicts()}
    reference = {day: days[day]["slices_part"] for day in reference_days(spec, days)}
    # A part is RUN.NUMBER.INPUTS, and a run's highest number counts.
    newest = {
        run: (n, inputs)
        for run, n, inputs in (p.split(".") for p in sorted(lake.parts("drift", suite)))
    }
    parts, olds = {}, None
    for day, entry in days.items():
        own = entry["slices_part"]
        inputs = digest(own, reference, spec.min_change, length=12)
        number, before = newest.get(entry["run_id"], ("0", None))
        parts[day] = f"{entry['run_id']}.{int(number) + (inputs != before):06}.{inputs}"
        if inputs != before:
            olds = olds or lake.rows("slices", suite, reference.values())
            others = [row for row in olds if row["part"] != own]
            rows = drift_rows(lake.rows("slices", suite, [own]), others, spec.min_change)
            facts = {"run_id": entry["run_id"], "day": day, "slices_part": own}
            # An empty row says that nothing could be tested.
            lake.write(
                "drift", suite, parts[day], rows or [{}], checked_at=datetime.now(UTC), **facts
            )
    return parts


def drift_of(runs: Runs, days: Iterable[str], known: set[str] | None = None) -> pl.DataFrame:
    """The tests of these days and, given the parts `known` earlier, of those checked since."""
    wanted = set(days)
    parts = [
        part
        for day, part in _check_drift(runs).items()
        if day in wanted or (known is not None and part not in known)
    ]
    found = runs.lake.read("drift", runs.suite.name, parts)
    return found.drop_nulls("metric").sort("day", maintain_order=True).collect()
