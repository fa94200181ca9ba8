"""A run's verdict: its comparisons, and whether it passes the suite's gates."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from squer_assets.errors import InputError, unknown
from squer_assets.pipeline.attempts import last_attempt, next_attempt
from squer_assets.pipeline.baseline_file import SavedRun, load_baseline, pick_saved
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.compare import Comparison, compare, mend_for
from squer_assets.pipeline.gates import GateResult, gate_result
from squer_assets.pipeline.runs import Run, Runs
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

    A model that the suite names as its `baseline` is what the others must beat, and need not
    meet their levels. It is still held to its own saved or previous run.
    """
    has_rivals = len(spec.models) > 1
    duels = (entry.get("pairwise") or {} for entry in spec.metrics if isinstance(entry, dict))
    is_yardstick = model not in spec.models and any(d.get("against") == model for d in duels)
    for index, gate in enumerate(spec.gates if gating.is_on else []):
        source = gating.file or gate.against
        if gate.kind == "max_regression":
            is_exempt = has_rivals and source == "baseline" and model == spec.baseline_model
        else:
            is_exempt = has_rivals and model == spec.baseline
        if model in gate.models if gate.models else not (is_exempt or is_yardstick):
            yield index, gate, source


def saved_run(runs: Runs, source: str, model: str) -> SavedRun:
    path, suite = runs.project.root / source, runs.suite
    if found := pick_saved(load_baseline(path), suite, model):
        return found
    raise InputError(f"{label(path)} has no run of {suite.name} to compare {model} with")


def check_gates(cell: Cell, runs: Runs, running: Collection[str], gating: Gating) -> None:
    """Refuse a gate that could not be judged. `running` is the command's models for this suite."""
    suite, eval_set = cell.suite, cell.eval_set
    if gating.file:
        saved_run(runs, gating.file, cell.model)
    for index, gate in enumerate(suite.spec.gates):
        with suite.file.at("gates", index):
            named: list[tuple[str, list[Any], Collection[str]]] = [
                ("metric", [gate.metric and gate.metric.partition(".")[0]], cell.metrics),
                ("slice", [gate.slice], ["all", *dict(suite.spec.sliced)]),
                ("model", gate.models or [], [*suite.spec.models, *running]),
            ]
            for kind, given, known in named:
                if stray := [name for name in given if name and name not in known]:
                    raise InputError(unknown(kind, stray[0], known))
    for index, gate, source in _gates_of(suite.spec, cell.model, gating):
        if gate.kind != "max_regression":
            continue
        with suite.file.at("gates", index):
            baseline = suite.spec.baseline_model
            old: Run | SavedRun | None = None
            if source == "previous":
                old = runs.last_whole(cell.model)
                last = last_attempt(cell)
                due = next_attempt(cell, last) or last
                if old and due and old.commit["run_id"] == due.run_id:  # it is this very run
                    old = runs.previous(old)
            elif source != "baseline":
                old = saved_run(runs, source, cell.model)
            elif baseline != cell.model and baseline in running:
                continue
            elif baseline != cell.model:
                old = runs.last(
                    model=baseline, dataset_version=eval_set.version, dataset_hash=eval_set.hash
                )
                today = Cell(cell.project, eval_set, str(baseline), cell.asking)
                if old and not old.commit["run_id"].startswith(today.key):
                    raise InputError(
                        f"the baseline {baseline} has changed since its run. Run it too."
                    )
            if old is None:
                raise InputError(
                    f"this gate has no baseline to compare {cell.model} with. Run a baseline "
                    "model too, or pass --against FILE. To make that file, or a first run, use "
                    "`squer run --no-gates` and then `squer baseline save`."
                )
            name = str(gate.metric).partition(".")[0]
            theirs = old.manifest["metrics"].get(name, {}).get("version")
            if theirs != cell.metrics[name].full_version:
                raise InputError(
                    f"the baseline has no scores of this version of {name}. Run {mend_for(old)}."
                )


def _fell_together(gate: Gate, compared: Mapping[str, Comparison]) -> bool:
    """A change that hurts the baseline too, such as a shared prompt's, would hide behind it."""

    def fell(comparison: Comparison) -> bool:
        totals = (row for row in comparison.rows if row["slice"] == "all")
        return any(row["metric"] == gate.metric and row["verdict"] == "worse" for row in totals)

    if gate.kind != "max_regression" or not {"baseline", "previous"} <= set(compared):
        return False
    baseline = compared["baseline"].old
    assert isinstance(baseline, Run)
    before = fell(compared["previous"]) and baseline.runs.previous(baseline)
    return bool(before and fell(compare("previous", baseline, before)))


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
    results = [gate_result(gate, run, compared.get(source)) for _, gate, source in gates]
    for index, (_, gate, source) in enumerate(gates):
        if results[index].passed and source == "baseline" and _fell_together(gate, compared):
            results[index] = gate_result(gate, run, compared["previous"])
        elif source in compared and gate.metric in compared[source].other_opponents:
            results[index] = gate_result(gate, run, compared.get("baseline", compared[source]))
    is_waiting = "baseline" in files and "baseline" not in compared
    return Verdict(run, list(compared.values()), results, is_waiting)
