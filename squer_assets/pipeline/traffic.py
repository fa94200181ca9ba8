"""A day of logged traffic as a run. Late rows make a new revision of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.garbage import rare_collections
from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import Commit, commit
from squer_assets.pipeline.drift import reference_days
from squer_assets.pipeline.eval_sets import EvalSet
from squer_assets.pipeline.generate import generate
from squer_assets.pipeline.plan import check_metrics
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.score import score
from squer_assets.pipeline.snapshots import stored_cases
from squer_assets.project import Project
from squer_assets.project.logs import Logs, spelled_alike
from squer_assets.project.models import Model, Wording
from squer_assets.project.suite import Suite
from squer_assets.providers import Reply, Request
from squer_assets.providers.failures import Rejected
from squer_assets.providers.limits import Caps
from squer_assets.providers.recorded import Recorded

MODEL = "production"
RECENT_DAYS = 7  # what the schedule scores for the first time, or under changed settings
# Columns of a log that say more about its answer.
_FIGURES = ("latency_ms", "input_tokens", "output_tokens", "cost_usd")
_VERSIONS, _DATA = ("model_version", "model"), ("contexts", "tool_calls")


def _reader(suite: Suite) -> Recorded:
    """Its version stands for how rows are picked from the logs."""
    spec = suite.spec.logs
    assert spec
    picking = digest(suite.roles, spec.time, spec.sample_rate, spec.seed, length=8)
    return Recorded(column=spec.output, version=picking)


class Day(Cell):
    def __init__(self, project: Project, eval_set: EvalSet) -> None:
        super().__init__(project, eval_set, MODEL, Asking())
        self.content = digest(eval_set.hash, self.fingerprint)

    @cached_property
    def key(self) -> str:
        return digest(self.eval_set.key, MODEL, length=12)

    @property
    def model_version(self) -> str:
        return MODEL

    def _model(self) -> Model:
        return Model(_reader(self.suite), Wording())

    def _case_columns(self) -> dict[str, pl.Series]:
        spec = self.suite.spec.logs
        assert spec
        with self.suite.file.at("logs"):
            output = self.require(spec.output, "the answers; `logs: {output: NAME}` picks another")
        present = [name for name in (*_FIGURES, *_VERSIONS, *_DATA) if self.cases.holding([name])]
        return {"output": output, **self.cases.select(present)}

    def requests(self, wanted: pl.DataFrame) -> Iterator[Request]:
        for request in super().requests(wanted):
            row, answer = request.case, request.case["output"]
            with suppress(Rejected):  # the provider refuses it again, and that is stored
                answer = Reply.of("" if answer is None and row.get("tool_calls") else answer)
                row["model_version"] = row.get("model_version") or row.get("model")
                for name in (*_FIGURES, "model_version"):  # what is no number is left unknown
                    if row.get(name) is not None:
                        setattr(answer, name, row[name])
                if data := {name: row[name] for name in _DATA if row.get(name) is not None}:
                    answer.data = data | answer.data if isinstance(answer.data, dict) else data
            request.case = {"answers": [answer]}
            yield request


class Traffic:
    """A suite that reads logs: its days, and which of them have work to do."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.suite, self.lake = project, project.suite(name), Lake(project.root)
        if not (spec := self.suite.spec.logs):
            raise InputError(f"{name} has no `logs`. Evaluate it with `squer run`.")
        self.spec, self.notes = spec, self.lake.work / "logs" / name
        self.logs = Logs(self.suite, self.notes / f"files-{digest(str(project.root))}.json")

    def runs(self) -> Runs:
        return Runs(self.project, self.suite)

    @property
    def scored(self) -> dict[str, Commit]:
        """By day, as the lake has them now."""
        return {row["dataset_version"]: row for row in self.runs().days.to_dicts()}

    @cached_property
    def days(self) -> list[str]:
        """Rows dated after today, as a local time without its zone can be, wait for their day."""
        start, today = str(self.spec.start or ""), datetime.now(UTC).date().isoformat()
        return sorted(day for day in {*self.logs.days, *self.scored} if start <= day <= today)

    @cached_property
    def _settings(self) -> str:
        """All that a day's scores depend on beside its rows, as far as files tell."""
        metrics, spec = self.project.metrics(self.suite), self.suite.spec
        judges = [name for metric in metrics.values() if (name := getattr(metric, "judge", None))]
        return digest(
            [
                _reader(self.suite).fingerprint(),
                spec.metrics,
                spec.slices,
                spec.cluster,
                spec.weights,
            ],
            [[metric.version, metric.source_hash] for metric in metrics.values()],
            [self.project.model(name).provider.fingerprint() for name in judges],
        )

    def _changes(self, day: str) -> tuple[bool, bool]:
        """Whether it has new rows, and whether the settings have changed, since it was scored."""
        path = self.notes / f"{day}.json"
        rows, settings = json.loads(path.read_text()) if path.exists() else ([], None)
        return not self.logs.checksums(day).issubset(rows), settings != self._settings

    def due(self, first: str = "", last: str = "9999") -> list[str]:
        return [day for day in self.days if first <= day <= last and any(self._changes(day))]

    def due_unattended(self, today: str) -> list[str]:
        """Late rows of any scored day; anything else only for recent and reference days."""
        ended = [day for day in self.days if day < today]
        watched = {*ended[-RECENT_DAYS:], *reference_days(self.spec, ended)}
        late = {day for day in self.scored if day < today and self._changes(day)[0]}
        return [day for day in self.due() if day in watched or day in late]

    def _eval_set(self, day: str) -> EvalSet | None:
        """The rows in the logs, and those scored before whose files have been rotated away."""
        cases, scored = self.logs.read(day), self.scored
        purged = self.lake.read("tombstones", self.suite.name).filter(dataset_version=day)
        if cases and len(gone := purged.collect()["case_id"]):
            cases = cases.take((~cases.ids.is_in(gone.implode())).arg_true())
        before, picking = scored.get(day), digest(_reader(self.suite).fingerprint())
        if before and (not cases or before["model_fingerprint"] == picking):
            lost = [~pl.col("case_id").is_in(cases.ids.implode())] if cases else []
            kept = stored_cases(self.lake, self.suite, before["cases_part"], *lost)
            cases = cases.followed_by(kept) if cases else kept
            cases = replace(cases, cells=spelled_alike(cases.cells))
        if not cases:
            return None
        if scored:  # other days had the slices' columns, so a missing one is no misspelling
            blank = [name for name, _ in self.suite.spec.sliced if not cases.holding([name])]
            cells = cases.cells.with_columns(pl.lit(None, pl.String).alias(n) for n in blank)
            cases = replace(cases, cells=cells)
        return EvalSet(self.suite, day, digest(cases.hashes), cases, [])

    @rare_collections()
    def score(self, day: str, caps: Caps | None) -> Commit | None:
        """None, if the day has no sampled row."""
        with self.lake.in_use(), self.lake.lock("day", self.suite.name, day):
            entry = None
            if eval_set := self._eval_set(day):
                cell = Day(self.project, eval_set)
                check_metrics(cell, self.suite.spec.budget_usd)
                cell.caps = caps
                score(cell, attempt := generate(cell), retry=True)
                entry = commit(cell, attempt)
            if not (entry and entry["n_judge_errors"]):
                state = [sorted(self.logs.checksums(day)), self._settings]
                write_text(self.notes / f"{day}.json", json.dumps(state))
            return entry
