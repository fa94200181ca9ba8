"""Verdicts and differences in words and tables, for the terminal, the UI, CI and the report."""

import json
import math
from collections.abc import Iterator
from typing import Any

from squer_assets import text
from squer_assets.lake.store import Row
from squer_assets.pipeline.compare import Comparison, mend_for
from squer_assets.pipeline.verdict import Verdict

_LONGEST = 200  # characters of a slice's name
_SHOWN = 3  # findings of one kind in a sentence


def slice_name(row: Row) -> str:
    name = "all" if row["slice"] == "all" else f"{row['slice']} = {row['slice_value']}"
    name = name if len(name) <= _LONGEST else f"{name[:_LONGEST]}…"
    return name + " (discovered)" * bool(row.get("is_discovered"))


def signed(value: float | None) -> str:
    return text.UNKNOWN if value is None else "+" * (value > 0) + text.number(value + 0.0)


def title(comparison: Comparison) -> str:
    new, old = comparison.new, comparison.old
    version = f"{old.commit['dataset_version']}, run {old.commit['run_id']}"
    other = {
        "baseline": old.model,
        "previous": f"its previous run ({version})",
        "file": f"the saved {old.model} ({version})",
    }.get(comparison.kind, f"{old.model} ({version})")
    return f"{new.model} against {other}"


def outcome(comparison: Comparison) -> str:
    """better, worse, mixed, unclear, same, or incomparable."""
    found = {row["verdict"] for row in comparison.rows} - {"unclear"}
    if found:
        return found.pop() if len(found) == 1 else "mixed"
    if not comparison.rows:
        return "incomparable"
    return (
        "unclear"
        if any(
            row["value"] != row["baseline_value"] or row["p_value"] < 1 for row in comparison.rows
        )
        else "same"
    )


def findings(comparison: Comparison, *, brief: bool = False) -> Iterator[str]:
    """What was found, the bad news first. `brief` leaves out what is unclear."""
    rows = comparison.rows
    overall = {row["metric"]: row["verdict"] for row in rows if row["slice"] == "all"}
    for verdict in ("worse", "better"):
        # A slice or a part that only echoes its metric's overall verdict is no news.
        news = [
            row
            for row in sorted(rows, key=lambda row: (row["slice"] != "all", row["p_adjusted"]))
            if row["verdict"] == verdict
            and (_is_main(row) or overall.get(row["metric"].partition(".")[0]) != verdict)
        ]
        for row in news[:_SHOWN]:
            where = "" if row["slice"] == "all" else f" where {slice_name(row)}"
            change = f"{text.number(row['baseline_value'])} → {text.number(row['value'])}"
            yield f"{verdict} on {row['metric']}{where}: {change}, {_p(row['p_adjusted'], 'p')}"
        if verdict == "worse":
            yield from _hardest_hit(rows)
        if len(news) > _SHOWN:
            yield f"{verdict} in {text.count(len(news) - _SHOWN, 'more place')}"
    for row in [] if brief else rows:
        if _is_main(row) and row["verdict"] == "unclear" and row["delta"]:
            needed = row["cases_needed"]
            advice = f"; about {needed:,} cases would settle it" if needed else ""
            if needed and row["n_units"] < row["n"]:
                advice += f", in new clusters (there are {row['n_units']:,})"
            yield f"unclear on {row['metric']}: {signed(row['delta'])}{advice}"
    if names := ", ".join(comparison.mismatched):
        yield f"not compared, as its version differs: {names}. Run {mend_for(comparison.old)}"
    if names := ", ".join(comparison.other_opponents):
        mend = ". `squer run` judges it again" * (comparison.kind == "baseline")
        yield f"not compared, as its opponent has changed: {names}{mend}"
    if changed := case_changes(comparison):
        yield changed


def _hardest_hit(rows: list[Row]) -> Iterator[str]:
    """Where the whole set is worse, the slice that is clearly worse still."""
    worse = [row for row in rows if row["verdict"] == "worse" and row["ci_low"] is not None]
    loss = {row["metric"]: abs(row["delta"]) for row in worse if _is_main(row)}
    beyond = [
        row
        for row in worse
        if min(abs(row["ci_low"]), abs(row["ci_high"])) > loss.get(row["metric"], math.inf)
    ]
    if row := max(beyond, key=lambda row: abs(row["delta"]) / loss[row["metric"]], default=None):
        change = f"{text.number(row['baseline_value'])} → {text.number(row['value'])}"
        yield f"worst where {slice_name(row)}: {row['metric']} {change}"


def _is_main(row: Row) -> bool:
    return bool(row["slice"] == "all" and "." not in row["metric"])


def _p(value: float, name: str = "") -> str:
    shown = "<0.001" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"
    return f"{name} {'= ' * (value >= 0.001)}{shown.replace('<', '< ')}" if name else shown


def case_changes(comparison: Comparison) -> str | None:
    shared, added, removed, edited = comparison.counts.values()
    if not (added or removed or edited):
        return None
    changes = f"{added:,} added, {removed:,} removed and {edited:,} edited"
    return f"compared on {text.count(shared, 'unchanged case')}; {changes}"


def gate_summary(verdict: Verdict) -> str:
    failed = sum(not gate.passed for gate in verdict.gates)
    gates = text.count(len(verdict.gates), "gate")
    if failed:
        return f"{verdict.run.model} cannot ship: it fails {failed} of {gates}"
    return f"{verdict.run.model} can ship: it passes {gates}"


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    for index, comparison in enumerate(verdict.comparisons):
        yield f"{outcome(comparison).upper()}: {title(comparison)}"
        yield from (f"  {finding}" for finding in findings(comparison, brief=index > 0))
    if verdict.gates:
        yield f"{'PASS' if verdict.passed else 'FAIL'}: {gate_summary(verdict)}"
        yield from (f"  {'✓' if g.passed else '✗'} {g.title}: {g.detail}" for g in verdict.gates)


def diff_table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The arrow is the value's direction, and the verdict says whether that is good."""

    def change(value: float | None, show: Any) -> str:
        return "" if value is None else ("-" if value < 0 else "+") + str(show(abs(value)))

    header = ["metric", "slice", "cases", "before", "after", "difference", "95% interval"]
    header += ["corrected p", "verdict", "cases to settle", "Δ p95", "Δ $/1,000"]
    rows = [
        [
            row["metric"],
            slice_name(row),
            f"{row['n']:,}",
            text.number(row["baseline_value"]),
            text.number(row["value"]),
            signed(row["delta"])
            + ("  " if not row["delta"] else " ↑" if row["delta"] > 0 else " ↓"),
            text.interval(row),
            _p(row["p_adjusted"]),
            row["verdict"],
            f"{row['cases_needed']:,}" if row["cases_needed"] else "",
            change(row["latency_p95_delta_ms"], text.duration),
            change(row["cost_per_1k_delta_usd"], text.dollars),
        ]
        for row in comparison.shown
    ]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return [header[index] for index in used], [[row[index] for index in used] for row in rows]


def manifest_changes(comparison: Comparison) -> list[tuple[str, str, str]]:
    """What differs between the two runs' manifests: a name, the old value and the new."""

    def flat(value: Any, path: str) -> dict[str, str]:
        if isinstance(value, dict):
            return {k: v for name in value for k, v in flat(value[name], f"{path}.{name}").items()}
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return {} if value is None else {path.removeprefix(".model_settings").lstrip("."): shown}

    names = "dataset_version dataset_hash model_version prompt model_settings samples git_commit"
    old, new = (
        flat({name: run.manifest[name] for name in names.split()}, "")
        | {f"metric {name}": entry["version"] for name, entry in run.manifest["metrics"].items()}
        for run in (comparison.old, comparison.new)
    )
    return [
        (name, old.get(name, text.UNKNOWN), new.get(name, text.UNKNOWN))
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
