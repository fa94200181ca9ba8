"""A suite's stored runs: finding one, and reading it back."""

import json
import re
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.metrics import Metric, create_metrics
from squer_assets.metrics.base import Corpus
from squer_assets.pipeline.attempts import Attempt, last_attempt
from squer_assets.pipeline.commit import Commit, commit, history
from squer_assets.pipeline.eval_sets import EvalSet, stored_eval_set
from squer_assets.pipeline.opponents import opponent_of
from squer_assets.pipeline.score import score
from squer_assets.pipeline.snapshots import stored_cases
from squer_assets.pipeline.subject import ORIGIN, Subject
from squer_assets.project import Project
from squer_assets.project.cells import decode
from squer_assets.project.prompt import Message, Prompt
from squer_assets.project.suite import Suite

SCORE_COLUMNS = ("case_id", "sample", "metric", "value", "stats")


class Runs:
    """The suite's runs as they stand when it is made. Trials are not among them."""

    def __init__(self, project: Project, suite: Suite, known: EvalSet | None = None) -> None:
        self.project, self.suite, self.lake = project, suite, Lake(project.root)
        self.commits = history(self.lake, suite.name)
        self.table = (
            self.commits.filter(is_trial=False)
            .with_columns(pl.col("asked_at").max().over("run_id"))
            .sort("revision", "committed_at")
            .unique("run_id", keep="last")
            .sort("asked_at", "committed_at")
        )
        self._eval_sets = {(known.version, known.hash): known} if known else {}
        self._runs: dict[str, Run] = {}

    @property
    def days(self) -> pl.DataFrame:
        """The runs that are days of logged traffic, in the order of time."""
        return self.table.filter(pl.col("dataset_version").str.contains("-")).sort(
            "dataset_version"
        )

    def eval_set(self, version: str, dataset_hash: str) -> EvalSet:
        if (version, dataset_hash) not in self._eval_sets:
            found = stored_eval_set(self.project, self.suite, version, dataset_hash)
            self._eval_sets[version, dataset_hash] = found
        return self._eval_sets[version, dataset_hash]

    def last(self, *conditions: pl.Expr, **equal: Any) -> "Run | None":
        """Of the runs that fit, the one last asked for."""
        if (found := self.table.filter(True, *conditions, **equal)).is_empty():
            return None
        entry = found.row(-1, named=True)
        return self._runs.setdefault(entry["run_id"], Run(self, entry))

    def last_whole(self, model: str, *conditions: pl.Expr) -> "Run | None":
        """A run that was given up early would hide a regression, so it counts only if all were."""
        lacking = pl.col("n_errors") + pl.col("n_judge_errors")
        is_whole = 10 * lacking <= pl.col("n_answers") + pl.col("n_errors")
        return self.last(*conditions, is_whole, model=model) or self.last(*conditions, model=model)

    def previous(self, run: "Run") -> "Run | None":
        """None, too, where a purge has left it no case to compare."""
        if not (old := self.last_whole(run.model, pl.col("asked_at") < run.commit["asked_at"])):
            return None
        cases = self.lake.read("cases", self.suite.name, [old.commit["cases_part"]])
        return old if cases.select(pl.count("fields")).collect().item() else None

    def find(self, reference: str, model: str | None) -> "Run":
        """By an id or its start, a version, a date (the last run by then) or a model's name."""
        column = pl.col
        own = [column("model") == model] if model else []
        if reference in self.table["model"]:
            conditions = [column("model") == reference]
        elif re.fullmatch(r"\d+\.\d+\.\d+", reference):
            conditions = [column("dataset_version") == reference, *own]
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", reference):
            try:
                conditions = [column("started_at").dt.date() <= date.fromisoformat(reference), *own]
            except ValueError as error:
                raise InputError(f"{reference}: {error}") from None
        else:
            exact = reference in self.table["run_id"]
            conditions = [
                column("run_id") == reference
                if exact
                else column("run_id").str.starts_with(reference)
            ]
            if len(self.table.filter(conditions)) > 1:
                raise InputError(f"several runs start with {reference!r}")
        if found := self.last(*conditions):
            return found
        names = [*self.table["model"], *self.table["dataset_version"]]
        of = f" of {model}" if model else ""
        raise InputError(
            f"{self.suite.name} has no such run{of}: {unknown('run', reference, names)}"
        )

    def current(self, **same: Any) -> list["Run"]:
        """Each model's latest run on one version: by default, the one last asked for."""
        if not (newest := self.last(**same)):
            raise InputError(f"{self.suite.name} has no runs yet. Start one with `squer run`.")
        same = newest.version
        models = dict.fromkeys([*self.suite.spec.models, *self.table.filter(**same)["model"]])
        return [run for model in models if (run := self.last(model=model, **same))]


@dataclass(frozen=True)
class Run:
    runs: Runs
    commit: Commit

    @property
    def model(self) -> str:
        return str(self.commit["model"])

    @property
    def version(self) -> dict[str, Any]:
        return {name: self.commit[name] for name in ("dataset_version", "dataset_hash")}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        path = self.runs.lake.root / self.commit["manifest_path"]
        return dict(json.loads(path.read_text(encoding="utf-8")))

    @property
    def eval_set(self) -> EvalSet:
        return self.runs.eval_set(self.commit["dataset_version"], self.commit["dataset_hash"])

    def read(self, table: str) -> pl.LazyFrame:
        lake, suite = self.runs.lake, self.commit["suite"]
        if table in ("outputs", "slices"):
            return lake.read(table, suite, [self.commit[f"{table}_part"]])
        return lake.read(
            table, suite, (p for p in self.commit["scores_parts"] if lake.has(table, suite, p))
        )

    @cached_property
    def slices(self) -> list[dict[str, Any]]:
        return self.read("slices").collect().to_dicts()

    def scores(self) -> pl.LazyFrame:
        return self.read("scores").filter(status="ok").select(SCORE_COLUMNS)

    def answers(self) -> pl.LazyFrame:
        return (
            self.read("outputs")
            .filter(pl.col("status") != "error")
            .select("case_id", "latency_ms", "cost_usd")
        )

    def contents(self, columns: list[str]) -> pl.DataFrame:
        """A hash of what each case holds in `columns`: it tells whether a case was edited."""
        cases = self.eval_set.cases
        cells = [
            cases.column(name) if cases.holding([name]) else [None] * len(cases) for name in columns
        ]
        hashes = [digest(*row, length=10) for row in zip(*cells, strict=True)]
        return pl.DataFrame({"case_id": cases.ids, "content": hashes})

    def messages(self, case_id: str) -> list[Message]:
        """What the model was sent for a case. Of a recorded model, that is not known."""
        if not (wording := self.manifest["prompt"])["columns"]:
            return []
        runs, only = self.runs, pl.col("case_id") == case_id
        if not (case := stored_cases(runs.lake, runs.suite, self.commit["cases_part"], only)):
            return []  # it has been purged
        values = {
            name: decode(case.column(name))[0] if case.holding([name]) else None
            for name in wording["columns"]
        }
        return Prompt(wording["template"], wording["system"]).render(values)

    def metric(self, name: str) -> Metric | None:
        """The metric as this run had it, for its `aggregate`. None if the project lacks it."""
        entry = self.manifest["metrics"][name]
        try:
            (metric,) = create_metrics([{entry["metric"]: entry["settings"]}]).values()
        except InputError:
            return None
        root = self.runs.project.root
        metric._corpus = Corpus(root, (), lambda name: decode(self.eval_set.cases.column(name)))
        return metric


def rescore(run: Run) -> Commit:
    """Score a run's stored answers with the suite's metrics of today, as a new revision."""
    subject = Subject(run.runs.project, run.eval_set, run.model, run.manifest["samples"])
    subject.origin = {name: run.manifest[name] for name in ORIGIN}
    subject.asked_at = run.commit["asked_at"].timestamp()
    for name, metric in subject.metrics.items():
        metric.check()
        other = opponent_of(subject, metric)
        if other and not (other.is_recorded or last_attempt(other)):
            raise InputError(
                f"{name} needs answers of {other.model} with today's prompt and settings. "
                f"Run `squer run {other.eval_set.key} --model {other.model}` first."
            )
    key, generation, number = run.commit["outputs_part"].split("-")
    attempt = Attempt(key, int(generation), int(number))
    score(subject, attempt, retry=True)
    return commit(subject, attempt)


def suite_of_run(project: Project, run_id: str) -> str:
    lake = Lake(project.root)
    suites = [name for name in project.suite_paths if lake.parts("outputs", name, run_id)]
    if not re.fullmatch(r"[0-9a-f-]+", run_id) or len(suites) != 1:
        raise InputError(unknown("suite or run", run_id, project.suite_paths))
    return suites[0]
