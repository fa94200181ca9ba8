"""References that a model wrote, in datasets/SUITE.references.jsonl."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.project.cases import ROLES, Cases, is_blank, records
from squer_assets.project.cells import encode
from squer_assets.project.models import Models
from squer_assets.project.prompt import Prompt
from squer_assets.project.suite import Suite
from squer_assets.project.tables import read_table
from squer_assets.providers import Provider
from squer_assets.text import count

SOURCE = "reference_model"  # the column that says who wrote a case's reference
Line = dict[str, Any]


def references_path(suite: Suite) -> Path:
    return suite.file.path.with_suffix(".references.jsonl")


def content_keys(cases: Cases, reads: Sequence[str] = ()) -> list[str]:
    """A written reference holds while the case's input, context and `reads` stay the same."""
    absent = [None] * len(cases)
    cells = [cases.cells.get_column(role, default=absent) for role in ("input", "context")]
    ids = absent if "input" in cases.cells.columns else cases.ids
    further = [cases.column(name) if cases.holding([name]) else absent for name in reads]
    return [digest(*row) for row in zip(*cells, ids, *further, strict=True)]


@dataclass(frozen=True)
class Writer:
    provider: Provider
    prompt: Prompt
    reads: list[str]  # the columns that tell cases apart, beside input and context

    @cached_property
    def fingerprint(self) -> str | None:
        try:
            return digest(self.provider.fingerprint())
        except InputError:  # its files need be there only when it is asked
            return None

    def would_retry(self, line: Line) -> bool:
        """Whether the line holds no reference, and came of other settings."""
        if line["reference"] is not None or not self.fingerprint:
            return False
        settings = line.get("model_fingerprint"), line.get("prompt_hash")
        return settings != (self.fingerprint, self.prompt.hash)


def writer_of(
    models: Models, suite: Suite, cases: Cases, recorded: Collection[str]
) -> Writer | None:
    """None if its entry is gone or broken, which matters only once a reference is due."""
    try:
        model = models.get(str(suite.spec.reference_model))
        prompt = model.wording.over(suite.spec.prompt, suite.spec.system)
    except InputError:
        return None
    reads = cases.holding(prompt.variables)
    if model.provider.reads_case:  # it may read any, so take those in which twins differ
        keys = pl.Series(content_keys(cases))
        reads |= {
            cells.name
            for cells in cases.cells
            if cells.name not in ROLES and pl.DataFrame([keys, cells]).n_unique() > keys.n_unique()
        }
    reads -= {"input", "context", "reference", *recorded}
    return Writer(model.provider, prompt, sorted(reads))


def _lines(path: Path) -> dict[int, Line]:
    """By their numbers. Those that name more columns come first, since they fit more closely."""
    if not path.exists():
        return {}
    needed = ("content", "reference", "model_version")
    table = read_table(path, needed)
    cells = {**table.cells.to_dict(), **Cases(table.lines, table.cells).select(needed)}
    lines = zip(table.lines, records(cells, pl.Series(range(len(table.lines)))), strict=True)
    return dict(sorted(lines, key=lambda entry: -len(entry[1].get("reads") or ())))


class Written:
    """The file's lines, matched with the cases that have no reference of their own."""

    def __init__(
        self, suite: Suite, cases: Cases, writer: Writer | None = None, *, is_frozen: bool = True
    ) -> None:
        self.suite, self.cases, self.writer = suite, cases, writer
        self.reads = writer.reads if writer else []
        self.own = cases.cells.get_column(
            "reference", default=pl.Series([None] * len(cases), dtype=pl.String)
        )
        self.lines: dict[str, Line] = {}  # by case id
        self._mended: dict[int, Line | None] = {}  # by line number: what a new version puts there
        ids, blank = cases.ids.to_list(), is_blank(self.own).to_list()
        keys, misfits = content_keys(cases, self.reads), set[str]()

        @cache
        def rows_by_key(*reads: str) -> dict[str, list[int]]:
            found: dict[str, list[int]] = {}
            theirs = keys if list(reads) == self.reads else content_keys(cases, reads)
            for row, key in enumerate(theirs):
                found.setdefault(key, []).append(row)
            return found

        for number, line in _lines(references_path(suite)).items():
            if not is_frozen and writer and writer.would_retry(line):
                self._mended[number] = None
                continue
            rows = rows_by_key(*line.get("reads") or ()).get(str(line["content"]), [])
            if len({keys[row] for row in rows}) > 1:  # it holds only for its own case's kind
                key = next((keys[row] for row in rows if ids[row] == line.get("id")), None)
                if others := {ids[row] for row in rows if keys[row] != key and blank[row]}:
                    misfits |= others
                    self._mended[number] = {"content": key, "reads": self.reads} if key else None
                rows = [row for row in rows if keys[row] == key]
            for row in filter(blank.__getitem__, rows):
                self.lines.setdefault(ids[row], line)
        self._misfits = misfits - set(self.lines)

    @classmethod
    def behind(cls, suite: Suite, stored: Cases) -> "Written":
        """For cases from the lake, whose references are filled in already."""
        return cls(suite, replace(stored, cells=stored.cells.drop("reference", strict=False)))

    def filled(self) -> tuple[Cases, list[str]]:
        """The cases with their written references, and the ids of those that still lack one."""
        lines = [self.lines.get(case_id, {}) for case_id in self.cases.ids]
        source, text = (
            encode(line.get(n) for line in lines) for n in ("model_version", "reference")
        )
        blank = is_blank(self.own)
        cells = self.cases.cells.with_columns(
            source.alias(SOURCE), reference=text.zip_with(blank, self.own)
        )
        lacking = self.cases.ids.filter(blank & source.is_null())
        return replace(self.cases, cells=cells), lacking.to_list()

    def changes(self) -> Iterator[str]:
        """Why the references of a frozen version are due to change."""
        if not (writer := self.writer):
            return
        name = self.suite.spec.reference_model
        if self._misfits:
            yield (
                f"{count(len(self._misfits), 'case')} got the reference written for another, "
                f"though {name} reads {' and '.join(map(repr, self.reads))} too"
            )
        # Prompts, and code without a version, change too often for each edit to need a bump.
        if writer.provider.is_reusable and (
            failed := sum(
                writer.would_retry(line)
                and line.get("model_fingerprint") not in (None, writer.fingerprint)
                for line in self.lines.values()
            )
        ):
            yield f"{name} wrote none for {count(failed, 'case')}, and has other settings now"

    def mend(self) -> None:
        """Before a version is frozen, leave in the file only what holds for it."""
        now = self._mended and Written(self.suite, self.cases, self.writer, is_frozen=False)._mended
        if not now:  # which was read again, since lines may have been added
            return
        path, kept = references_path(self.suite), []
        for number, text in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
            if changed := now.get(number):
                kept.append(json.dumps(json.loads(text) | changed, ensure_ascii=False))
            elif number not in now and text.strip():
                kept.append(text)
        if kept:
            write_text(path, "\n".join(kept) + "\n")
        else:
            path.unlink()
