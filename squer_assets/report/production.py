"""Logged traffic's days and their drift, and online readings, as tables."""

from collections.abc import Iterator
from itertools import groupby

from squer_assets import text
from squer_assets.lake.store import Row
from squer_assets.pipeline.drift import COVERAGE, FEWEST_DAYS
from squer_assets.report import verdicts

DAY_COLUMNS = ("suite", "day", "metric", "value", "ci_low", "ci_high", "n", "coverage", "drift")


def drift_table(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    header = ["day", "metric", "slice", "rows", "reference", "value", "difference", "verdict"]
    return header, [
        [
            row["day"],
            row["metric"],
            COVERAGE if row["slice"] == COVERAGE else verdicts.slice_name(row),
            f"{row['n']:,}",
            text.number(row["reference_value"]),
            text.number(row["value"]),
            verdicts.signed(row["delta"]),
            row["verdict"],
        ]
        for row in rows
    ]


def days_table(totals: list[Row]) -> tuple[list[str], list[list[str]]]:
    """A row for each day, and a column for each metric."""
    metrics = list(dict.fromkeys(row["metric"] for row in totals if "." not in row["metric"]))
    lines = []
    for day, group in groupby(totals, lambda row: row["day"]):
        rows = {row["metric"]: row for row in group}
        size = next(iter(rows.values()))["n_cases"]
        figures = (_figure(rows.get(name)) for name in metrics)
        lines.append([day, f"{size:,}", *figures, _drift(rows)])
    return ["day", "rows", *metrics, "drift"], lines


def _drift(rows: dict[str, Row]) -> str:
    found = {row["drift"] for row in rows.values()}
    verdict = next((v for v in ("worse", "better", "steady") if v in found), text.UNKNOWN)
    untested = [name for name, row in rows.items() if "." not in name and not row["drift"]]
    return f"not tested: {', '.join(untested)}" if verdict == "steady" and untested else verdict


def _figure(row: Row | None) -> str:
    if not row or row["value"] is None:
        return text.UNKNOWN
    scored = f", on {text.share(row['coverage'])}" * (row["coverage"] < 1)
    return f"{text.number(row['value'])} ({text.interval(row)}){scored}"


def drift_lines(reference: list[str], flagged: list[Row]) -> Iterator[str]:
    if len(reference) < FEWEST_DAYS:
        yield f"Drift is checked once {FEWEST_DAYS} days of the reference period are scored."
    else:
        days = text.count(len({row["day"] for row in flagged}), "day")
        yield f"Drift from {reference[0]} to {reference[-1]}: {days} flagged." + "\n" * bool(
            flagged
        )


def reading_table(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    header = ["", "metric", "n", "before", "after", "difference", "95% interval", "verdict"]
    return header, [
        [
            row["side"],
            row["metric"],
            f"{row['n']:,}",
            text.number(row["baseline_value"]),
            text.number(row["value"]),
            verdicts.signed(row["delta"]),
            text.interval(row),
            row["verdict"],
        ]
        for row in rows
    ]
