"""Whether a run passes one gate, and why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from squer_assets.lake.store import Row
from squer_assets.pipeline.commit import missing
from squer_assets.pipeline.compare import Comparison
from squer_assets.pipeline.runs import Run
from squer_assets.project.gates import Gate
from squer_assets.stats.family import MIN_UNITS

_ROUNDING = 1e-12


@dataclass(frozen=True)
class GateResult:
    title: str
    passed: bool
    detail: str


def gate_result(gate: Gate, run: Run, comparison: Comparison | None) -> GateResult:
    if errors := missing(run.commit):
        passed, detail = False, f"{errors:,} answers or judgements are missing"
    elif gate.kind == "max_regression":
        passed, detail = _regression(gate, comparison)
    elif gate.kind in ("max_p95_ms", "max_cost_per_1k_usd"):
        found = run.commit["latency_p95_ms" if gate.kind == "max_p95_ms" else "cost_per_1k_usd"]
        passed = found is not None and found <= gate.limit + _ROUNDING
        detail = "it is unknown" if found is None else f"it is {found:.4g}"
        if found is None and gate.kind != "max_p95_ms":
            detail += ", as an answer had no price when it came. Set `prices`, and use --fresh"
    else:
        passed, detail = _level(gate, run)
    return GateResult(gate.title, passed, detail)


def _where(row: Row) -> str:
    return "" if row["slice"] == "all" else f" where {row['slice']} = {row['slice_value']}"


def _level(gate: Gate, run: Run) -> tuple[bool, str]:
    figure = "coverage" if gate.kind == "min_coverage" else "value"
    sign = -1 if gate.kind == "max" else 1
    rows = [
        row
        for row in run.slices
        if row["slice"] == (gate.slice or "all")
        and (row["metric"] == gate.metric if gate.metric else "." not in row["metric"])
    ]
    if (unknown := [row for row in rows if row[figure] is None]) or not rows:
        return False, "it has no value" + (_where(unknown[0]) if unknown else "")
    worst = min(rows, key=lambda row: sign * row[figure])
    detail = f"it is {worst[figure]:.4g}" + f" for {worst['metric']}" * (not gate.metric)
    if worst["n"] < worst["n_cases"]:
        detail += f" on {worst['n']:,} of {worst['n_cases']:,} cases"
    return sign * (worst[figure] - gate.limit) >= -_ROUNDING, detail + _where(worst)


def _loss(row: Row, figure: str = "delta") -> float:
    if row[figure] is None:
        return math.inf
    return float(-row[figure] if row["direction"] == "higher" else row[figure])


def _regression(gate: Gate, comparison: Comparison | None) -> tuple[bool, str]:
    if comparison is None:
        return False, "there is no run to compare with yet"
    names = {"baseline": comparison.old.model, "file": "the saved run"}
    against = names.get(comparison.kind, "the previous run")
    rows = [row for row in comparison.rows if row["metric"] == gate.metric]
    own = [
        r for r in rows if r["slice"] == (gate.slice or "all") and r["baseline_value"] is not None
    ]
    if missing(comparison.old.commit):
        return False, f"{against} is incomplete"
    if gate.metric in comparison.other_opponents:
        opponent = comparison.new.manifest["metrics"][gate.metric]["opponent"]["model"]
        if opponent == comparison.new.model:
            return True, "the others are judged against it"
        return False, f"{against} was not judged against {opponent} as it is now"
    if not own:
        return False, f"it has no scores to compare with {against}"
    if fault := next(_faults(gate, comparison, rows, own, against), None):
        return False, fault
    row = max(own, key=_loss)
    return (
        True,
        f"{row['delta']:+.3g} against {against}{_where(row)} ({row['verdict']}, n = {row['n']:,})",
    )


def _faults(
    gate: Gate, comparison: Comparison, rows: list[Row], own: list[Row], against: str
) -> Iterator[str]:
    """Reasons to fail, the plainest first. `own` are the rows that the gate is stated on."""
    limit = gate.limit + _ROUNDING
    (compared,) = (row["n"] for row in rows if row["slice"] == "all")
    (before,) = (t for t in comparison.old.manifest["totals"] if t["metric"] == gate.metric)
    if compared < max(before["n"] / 2, 0.9 * before["coverage"] * comparison.counts["n_shared"]):
        yield f"only {compared:,} of the {before['n']:,} cases of {against} can be compared"
    watched = [row for row in rows if gate.slice in (None, row["slice"])]
    for row in own:
        if row["value"] is None:
            yield f"it has no value{_where(row)}, and {against} has one"
    for row in sorted(watched, key=lambda row: (row["slice"] != "all", -_loss(row))):
        if row["verdict"] == "worse" and _loss(row) > limit:
            yield f"worse than {against} by {_loss(row):.3g}{_where(row)}"
    for row in own:
        if row["n_units"] < MIN_UNITS and _loss(row) > limit:
            few = f"{row['n_units']} independent cases or clusters are too few to test"
            yield f"it is {_loss(row):.3g} behind {against}{_where(row)}, and {few}"
        if gate.unclear == "fail" and max(_loss(row, "ci_low"), _loss(row, "ci_high")) > limit:
            yield f"its interval does not rule out such a loss against {against}{_where(row)}"
