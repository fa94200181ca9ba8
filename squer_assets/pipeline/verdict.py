"""A run's verdict: its comparisons, and whether it passes the suite's gates."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from squer_assets.errors import InputError, unknown
from squer_assets.pipeline.baseline_file import SavedRun, load_baseline, pick_saved
from squer_assets.pipeline.compare import Comparison, compare, mend_for
from squer_assets.pipeline.runs import Run, Runs
from squer_assets.pipeline.subject import Subject
from squer_assets.project.gates import Gate
from squer_assets.project.suite import SuiteSpec
from squer_assets.yamlfile import label


@dataclass(frozen=True)
class Gating:
    against: Path | None = None  # a saved baseline, in place of what each gate names
    is_on: bool = True

    @property
    def file(self) -> str | None:
        return str(self.against.resolve()) if self.against else None


@dataclass(frozen=True)
class GateResult:
    title: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Verdict:
    run: Run
    comparisons: list[Comparison]
    gates: list[GateResult]
    is_waiting: bool = False  # for a baseline that a gate needs

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def _gates_of(spec: SuiteSpec, model: str, gating: Gating) -> Iterator[tuple[int, Gate, str]]:
    """Each gate that applies to the model, with what it would compare against.

    A model that the suite names as its `baseline` is what the others must beat, and is not gated
    itself, unless it stands alone or a gate lists it.
    """
    has_rivals = len(spec.models) > 1
    for index, gate in enumerate(spec.gates if gating.is_on else []):
        source = gating.file or gate.against
        is_own = (
            gate.kind == "max_regression" and source == "baseline" and model == spec.baseline_model
        )
        is_exempt = has_rivals and (is_own or model == spec.baseline)
        if model in gate.models if gate.models else not is_exempt:
            yield index, gate, source


def saved_run(runs: Runs, source: str, model: str) -> SavedRun:
    path, suite = runs.project.root / source, runs.suite
    if found := pick_saved(load_baseline(path), suite.name, model, suite.spec.baseline_model):
        return found
    raise InputError(f"{label(path)} has no run of {suite.name} to compare {model} with")


def check_gates(subject: Subject, runs: Runs, running: Collection[str], gating: Gating) -> None:
    """Refuse a gate that could not be judged. `running` is the command's models for this suite."""
    suite, eval_set = subject.suite, subject.eval_set
    if gating.file:
        saved_run(runs, gating.file, subject.model)
    for index, gate in enumerate(suite.spec.gates):
        with suite.file.at("gates", index):
            named: list[tuple[str, list[Any], Collection[str]]] = [
                ("metric", [gate.metric and gate.metric.partition(".")[0]], subject.metrics),
                ("slice", [gate.slice], ["all", *dict(suite.spec.sliced)]),
                ("model", gate.models or [], [*suite.spec.models, *running]),
            ]
            for kind, given, known in named:
                if stray := [name for name in given if name and name not in known]:
                    raise InputError(unknown(kind, stray[0], known))
    for index, gate, source in _gates_of(suite.spec, subject.model, gating):
        if gate.kind != "max_regression":
            continue
        with suite.file.at("gates", index):
            baseline = suite.spec.baseline_model
            old: Run | SavedRun | None = None
            if source == "previous":
                old = runs.last(model=subject.model)
            elif source != "baseline":
                old = saved_run(runs, source, subject.model)
            elif baseline != subject.model and baseline in running:
                continue
            elif baseline != subject.model:
                old = runs.last(
                    model=baseline, dataset_version=eval_set.version, dataset_hash=eval_set.hash
                )
            if old is None:
                raise InputError(
                    f"this gate has no baseline to compare {subject.model} with. Run a baseline "
                    "model too, or pass --against FILE. To make that file, or a first run, use "
                    "`squer run --no-gates` and then `squer baseline save`."
                )
            name = str(gate.metric).partition(".")[0]
            theirs = old.manifest["metrics"].get(name, {}).get("version")
            if theirs != subject.metrics[name].full_version:
                raise InputError(
                    f"the baseline has no scores of this version of {name}. Run {mend_for(old)}."
                )


def judge(run: Run, gating: Gating) -> Verdict:
    runs, spec = run.runs, run.runs.suite.spec
    gates = list(_gates_of(spec, run.model, gating))
    olds: dict[str, Run | SavedRun | None] = {}
    files = [source for _, gate, source in gates if gate.kind == "max_regression"]
    for source in [gating.file] if gating.file else files:
        if source not in ("baseline", "previous"):
            olds[source] = saved_run(runs, source, run.model)
    if run.model != spec.baseline_model:
        olds["baseline"] = runs.last(model=spec.baseline_model, **run.version)
    olds["previous"] = runs.previous(run)
    compared = {
        source: compare("file" if isinstance(old, SavedRun) else source, run, old)
        for source, old in olds.items()
        if old
    }
    results = [_result(gate, run, compared.get(source)) for _, gate, source in gates]
    is_waiting = "baseline" in files and "baseline" not in compared
    return Verdict(run, list(compared.values()), results, is_waiting)


def _where(row: dict[str, Any]) -> str:
    return "" if row["slice"] == "all" else f" where {row['slice']} = {row['slice_value']}"


def _result(gate: Gate, run: Run, comparison: Comparison | None) -> GateResult:
    if errors := run.commit["n_errors"]:
        passed, detail = False, f"the run is incomplete: {errors:,} answers are missing"
    elif gate.kind == "max_regression":
        passed, detail = _regression(gate, comparison)
    elif gate.kind in ("max_p95_ms", "max_cost_per_1k_usd"):
        found = run.commit["latency_p95_ms" if gate.kind == "max_p95_ms" else "cost_per_1k_usd"]
        passed = found is not None and found <= gate.limit
        detail = "it is unknown" if found is None else f"it is {found:.4g}"
    else:
        passed, detail = _level(gate, run)
    return GateResult(gate.title, passed, detail)


def _level(gate: Gate, run: Run) -> tuple[bool, str]:
    figure, sign = (
        "coverage" if gate.kind == "min_coverage" else "value",
        -1 if gate.kind == "max" else 1,
    )
    rows = [
        row
        for row in run.slices
        if row["slice"] == (gate.slice or "all") and gate.metric in (None, row["metric"])
    ]
    if not rows or any(row[figure] is None for row in rows):
        return False, "it has no value" + next(
            (_where(row) for row in rows if row[figure] is None), ""
        )
    worst = min(rows, key=lambda row: sign * row[figure])
    of = "" if gate.metric else f" for {worst['metric']}"
    return sign * (
        worst[figure] - gate.limit
    ) >= -1e-12, f"it is {worst[figure]:.4g}{of}{_where(worst)}"


def _regression(gate: Gate, comparison: Comparison | None) -> tuple[bool, str]:
    if comparison is None:
        return gate.against == "previous", "there is no run to compare with yet"
    against = (
        comparison.old.model
        if comparison.kind == "baseline"
        else f"the {comparison.kind} run".replace("file", "saved")
    )
    if comparison.old.commit["n_errors"]:
        return False, f"{against} is incomplete"
    rows = [
        row
        for row in comparison.rows
        if row["metric"] == gate.metric
        and gate.slice in (None, row["slice"])
        and row["delta"] is not None
    ]
    if not rows:
        return False, f"it has no scores to compare with {against}"

    def loss(row: dict[str, Any], change: float | None) -> float:
        return (
            float("inf") if change is None else -change if row["direction"] == "higher" else change
        )

    beyond = [
        row
        for row in rows
        if row["verdict"] == "worse" and loss(row, row["delta"]) > gate.limit + 1e-12
    ]
    if beyond:
        row = max(beyond, key=lambda row: (row["slice"] == "all", loss(row, row["delta"])))
        return False, f"worse than {against} by {abs(row['delta']):.3g}{_where(row)}"
    own = [row for row in rows if row["slice"] == (gate.slice or "all")]
    for row in own if gate.unclear == "fail" else ():
        if max(loss(row, row["ci_low"]), loss(row, row["ci_high"])) > gate.limit:
            return (
                False,
                f"its interval does not rule out such a loss against {against}{_where(row)}",
            )
    row = max(own, key=lambda row: loss(row, row["delta"]))
    return True, f"{row['delta']:+.3g} against {against}{_where(row)} ({row['verdict']})"
