"""Read a file of records: CSV, TSV, JSONL, JSON, Parquet or xlsx."""

import gzip
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl
from pydantic_core import from_json

from squer_assets.errors import InputError, unknown
from squer_assets.limits import MAX_CELL, MAX_COLUMNS, MAX_DEPTH, TOO_DEEP, TOO_LONG, TOO_WIDE
from squer_assets.project.cells import (
    CHUNK,
    RecordError,
    Records,
    as_text,
    cells_of,
    decode,
    is_blank,
    loose,
)
from squer_assets.project.sheets import delimited, workbook
from squer_assets.yamlfile import label, reading

_TOTALS = {"total", "totals", "grand_total", "sum", "average", "mean", "summe", "gesamt"}


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pl.DataFrame
    lines: pl.Series

    @property
    def is_spreadsheet(self) -> bool:
        return _kind(self.path) in (".csv", ".tsv", ".xlsx")

    def where(self, row: int) -> str:
        return _place(self.path, self.lines[row])


def _kind(path: Path) -> str:
    """A gzipped file is JSONL, unless it is named `.csv.gz` or `.tsv.gz`."""
    kind, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if kind == ".gz" and inner in (".csv", ".tsv") else kind


def _place(path: Path, line: int) -> str:
    return f"{label(path)}{', record ' if _kind(path) in ('.json', '.parquet') else ':'}{line}"


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Table:
    """Read `path`. In a spreadsheet, the header is the row with most of the `expected` names."""
    wanted = {loose(name) for name in expected}
    readers = {
        ".csv": lambda: delimited(path, open_lines(path), wanted),
        ".tsv": lambda: delimited(path, open_lines(path), wanted),
        ".jsonl": lambda: _json_lines(path),
        ".gz": lambda: _json_lines(path),
        ".ndjson": lambda: _json_lines(path),
        ".json": lambda: _json(path),
        ".parquet": lambda: _parquet(path),
        ".xlsx": lambda: workbook(path, wanted, sheet),
    }
    if _kind(path) not in readers:
        raise InputError(f"{label(path)}: {unknown('file type', path.suffix, readers)}")
    frames, lines, names = [], [], set[str]()
    with reading(path):
        path.stat()
        records = readers[_kind(path)]()
        while chunk := list(islice(records, CHUNK)):
            try:
                frames.append(cells_of([record for _, record in chunk]))
            except RecordError as error:
                raise InputError(f"{_place(path, chunk[error.index][0])}: {error}") from None
            lines.append(pl.Series([line for line, _ in chunk]))
            names.update(frames[-1].columns)
            if len(names) > MAX_COLUMNS:
                raise InputError(f"{label(path)} {TOO_WIDE}")
    if not names:
        raise InputError(f"{label(path)} has no cases")
    for name in names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):  # to Polars, a pattern
            raise InputError(f"{label(path)}: a column cannot be named {name!r}. Rename it.")
    table = Table(path, pl.concat(frames, how="diagonal"), pl.concat(lines))
    if table.is_spreadsheet:
        _refuse_totals(table)
    else:
        _refuse_two_spellings(table, wanted)
    return table


def _refuse_totals(table: Table) -> None:
    """A last row of `Total` and numbers, which sums a column or leaves a full one blank."""
    last = decode(pl.Series(table.cells.row(-1)))
    word, *rest = [text.strip() for text in last if text.strip()]
    if loose(word.rstrip(":")) not in _TOTALS or any(c.isalpha() for c in "".join(rest)):
        return
    for cells in table.cells if len(table.cells) > 2 else ():
        blank, numbers = is_blank(cells), as_text(cells).cast(pl.Float64, strict=False)
        is_sum = numbers[-1] and abs(numbers[:-1].sum() / numbers[-1] - 1) < 1e-9
        if is_sum or (blank[-1] and blank.sum() == 1):
            raise InputError(
                f"{table.where(-1)}: {word!r} looks like a row of totals, not a case. "
                "Delete it or, if it is a case, move it up."
            )


def _refuse_two_spellings(table: Table, wanted: set[str]) -> None:
    """Records that say `Reference` where others say `reference` would seem to have none."""
    seen: dict[str, pl.Series] = {}
    for cells in (cells for cells in table.cells if loose(cells.name) in wanted):
        first = seen.setdefault(loose(cells.name), cells)
        if first.count() and cells.count() and (first.is_null() | cells.is_null()).all():
            raise InputError(
                f"{table.where(cells.is_not_null().arg_true()[0])}: this record has "
                f"{cells.name!r} where others have {first.name!r}. Spell it one way."
            )


class _Lines(io.TextIOWrapper):
    """A loop over it gets a line that is too long cut just past the limit, and never whole."""

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return iter(partial(self.readline, MAX_CELL + 1), "")


def open_lines(path: Path) -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return _Lines(opener(path, "rb"), encoding="utf-8-sig")


def _not_json(error: ValueError) -> str:
    return f"a value {TOO_DEEP}" if "recursion limit" in str(error) else f"not valid JSON: {error}"


def json_record(path: Path, line: int, text: str) -> dict[str, Any]:
    """One line of a JSONL file. A blank one is an empty record."""
    if len(text) > MAX_CELL:
        raise InputError(f"{label(path)}:{line}: this line {TOO_LONG}")
    if text.isspace():
        return {}
    try:
        record = from_json(text.rstrip())
    except ValueError as error:
        problem = _not_json(error).replace("line 1 ", "")
        hint = ". Name a file that holds one list .json" * text.startswith("[")
        raise InputError(f"{label(path)}:{line}: {problem}{hint}") from None
    if not isinstance(record, dict):
        raise InputError(f"{label(path)}:{line}: expected one JSON object on each line")
    return record


def _json_lines(path: Path) -> Records:
    with open_lines(path) as file:
        for line, text in enumerate(file, start=1):
            if record := json_record(path, line, text):
                yield line, record


def _json(path: Path) -> Records:
    text = path.read_text(encoding="utf-8-sig")
    try:
        data = from_json(text)
    except ValueError as error:
        hint = " Name a file with one object a line .jsonl." if "trailing ch" in str(error) else ""
        raise InputError(f"{label(path)}: {_not_json(error)}.{hint}") from None
    if isinstance(data, dict):  # {"data": [...]} and the like
        lists = [value for value in data.values() if isinstance(value, list)]
        data = lists[0] if len(lists) == 1 else data
    if not (isinstance(data, list) and all(isinstance(record, dict) for record in data)):
        raise InputError(f"{label(path)}: expected a list of objects, one for each case")
    yield from enumerate(data, start=1)


def _parquet(path: Path) -> Records:
    try:
        source = pl.scan_parquet(path, glob=False)
        for name, kind in source.collect_schema().items():
            if _levels(kind) > MAX_DEPTH:
                raise InputError(f"{label(path)}: the column {name!r} {TOO_DEEP}")
        frame = source.collect()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{label(path)} is not a readable Parquet file: {error}") from None
    for cells in frame:  # before Python makes its copies
        if cells.dtype == pl.String and (cells.str.len_bytes() > MAX_CELL).any():
            for row in (cells.str.len_chars() > MAX_CELL).arg_true():
                raise InputError(f"{_place(path, row + 1)}: the cell in {cells.name!r} {TOO_LONG}")
    yield from enumerate(frame.iter_rows(named=True), start=1)


def _levels(kind: Any) -> int:
    depth, level = 0, [kind]
    while level := [kind for kind in level if kind.is_nested()]:
        lists = [kind.inner for kind in level if not isinstance(kind, pl.Struct)]
        level = lists + [field.dtype for kind in level for field in getattr(kind, "fields", ())]
        depth += 1
    return depth
