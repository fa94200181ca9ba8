"""Read a file of records: CSV, TSV, JSONL, JSON, Parquet or xlsx.

Every cell is held as JSON text. So a column may mix text and lists, nothing is ever inferred
from a cell's looks, and a large file is not a heap of Python objects.
"""

import csv
import gzip
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl
from pydantic_core import from_json, to_json

from squer_assets.errors import InputError, unknown
from squer_assets.yamlfile import label, reading

CHUNK = 10_000  # rows held as Python objects at a time
MAX_CELL = 64 * 2**20
HEADER_WITHIN = 30  # rows

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line number


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pl.DataFrame
    lines: pl.Series

    def where(self, row: int) -> str:
        counts_lines = self.path.suffix.lower() not in (".json", ".parquet")
        return f"{label(self.path)}{':' if counts_lines else ', record '}{self.lines[row]}"


def loose(name: str) -> str:
    """The form in which `Ticket ID`, `ticket-id` and `ticket_id` are one name."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def encode(values: Iterable[Any]) -> pl.Series:
    texts = (to_json(value, inf_nan_mode="null", bytes_mode="base64").decode() for value in values)
    return pl.Series([None if text == "null" else text for text in texts], dtype=pl.String)


def decode(cells: pl.Series) -> list[Any]:
    values: list[Any] = from_json(f"[{cells.fill_null('null').str.join(',').item()}]")
    return values


def as_text(cells: pl.Series) -> pl.Series:
    """Text as it is; numbers, lists and objects as JSON."""
    cell = pl.col("cell")
    text = pl.when(cell.str.starts_with('"')).then(cell).str.json_decode(pl.String)
    return cells.to_frame("cell").select(pl.coalesce(text, cell).alias(cells.name)).to_series()


def cells_of(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame({name: encode(record.get(name) for record in records) for name in names})


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Table:
    """Read `path`. In a spreadsheet, the header is the row with most of the `expected` names."""
    wanted = {loose(name) for name in expected}
    readers = {
        ".csv": lambda: _delimited(path, wanted),
        ".tsv": lambda: _delimited(path, wanted),
        ".jsonl": lambda: _json_lines(path),
        ".gz": lambda: _json_lines(path),
        ".ndjson": lambda: _json_lines(path),
        ".json": lambda: _json(path),
        ".parquet": lambda: _parquet(path),
        ".xlsx": lambda: _workbook(path, wanted, sheet),
    }
    if path.suffix.lower() not in readers:
        raise InputError(f"{label(path)}: {unknown('file type', path.suffix, readers)}")
    frames, lines = [], []
    with reading(path):
        path.stat()
        records = readers[path.suffix.lower()]()
        while chunk := list(islice(records, CHUNK)):
            frames.append(cells_of([record for _, record in chunk]))
            lines.append(pl.Series([line for line, _ in chunk]))
    if not frames:
        raise InputError(f"{label(path)} has no cases")
    return Table(path, pl.concat(frames, how="diagonal"), pl.concat(lines))


def _header_rank(row: Sequence[str], wanted: set[str]) -> tuple[int, int]:
    names = {loose(cell) for cell in row if len(cell) < 200} - {""}
    matches = len(names & wanted)
    return matches, len(names) if matches else min(len(names), 2)


def _find_header(rows: Iterable[Sequence[str]], wanted: set[str]) -> tuple[tuple[int, int], int]:
    """The rank and the index of the first best candidate."""
    ranks = [_header_rank(row, wanted) for row in islice(rows, HEADER_WITHIN)] or [(0, 0)]
    return max(ranks), ranks.index(max(ranks))


def _under_header(
    path: Path, rows: Iterator[tuple[int, Sequence[str]]], *, ragged: bool = False
) -> Records:
    line, cells = next(rows, (1, ()))
    header = [cell.strip() for cell in cells]
    while header and not header[-1]:
        header.pop()
    names = [name or f"column_{index + 1}" for index, name in enumerate(header)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{label(path)}:{line}: two columns are named {twice!r}")
    width = len(names)
    for line, row in rows:
        if not any(map(str.strip, row)):
            continue
        if ragged:  # a workbook does not store the empty cells at the end of a row
            row = [*row, *[""] * (width - len(row))]
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{label(path)}:{line}: this row has {len(row)} cells and the header has {width}. "
                "Name every column, keep empty cells, and quote text that holds the separator."
            )
        if row == cells:
            raise InputError(f"{label(path)}:{line}: this row repeats the header")
        yield line, dict(zip(names, row, strict=False))


def _delimited(path: Path, wanted: set[str]) -> Records:
    csv.field_size_limit(MAX_CELL)
    with path.open(encoding="utf-8-sig") as file:
        top = list(islice(file, HEADER_WITHIN))
        found = {mark: _find_header(csv.reader(top, delimiter=mark), wanted) for mark in ",;\t|"}
        mark = max(found, key=lambda mark: found[mark][0])
        skip = found[mark][1]
        header = next(islice(csv.reader(top, delimiter=mark), skip, None), [])
        # Where the header is typed as "a, b, c", so are the rows.
        spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])

        def rows(quoted: bool) -> Iterator[tuple[int, Sequence[str]]]:
            file.seek(0)
            reader = csv.reader(
                file,
                delimiter=mark,
                strict=True,
                skipinitialspace=spaced,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            )
            line = 1
            try:
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{label(path)}:{line}: {error}. "
                    "A quoted cell must be closed, and quotes inside it doubled."
                ) from None

        quoted = True
        if mark == "\t":  # TSV is written both with and without quoting
            try:
                spanning = [line for line, row in rows(quoted) if any("\n" in cell for cell in row)]
            except InputError:
                quoted, spanning = False, []
            widths = (len(row) for _, row in islice(rows(quoted=False), skip, None) if row)
            if spanning and len(header) > 1 and all(width == len(header) for width in widths):
                raise InputError(
                    f"{label(path)}:{spanning[0]}: a quote opens here and closes on a later line, "
                    "so this is one case or several. Save the file as CSV or JSONL."
                )
        yield from _under_header(path, islice(rows(quoted), skip, None))


def _workbook(path: Path, wanted: set[str], sheet: str | None) -> Records:
    from squer_assets.project.workbook import open_workbook

    with open_workbook(path) as sheets:
        if sheet and sheet not in sheets:
            raise InputError(f"{label(path)}: {unknown('sheet', sheet, sheets)}")
        found = {
            name: _find_header(sheets[name](), wanted) for name in ([sheet] if sheet else sheets)
        }
        best = max(found, key=lambda name: found[name][0])
        rivals = [name for name, (rank, _) in found.items() if 0 < rank[0] == found[best][0][0]]
        if len(rivals) > 1:
            raise InputError(
                f"{label(path)} has cases on the sheets {', '.join(rivals)}. Set `sheet:` to one."
            )
        rows = islice(enumerate(sheets[best](), start=1), found[best][1], None)
        yield from _under_header(path, rows, ragged=True)


def open_lines(path: Path) -> TextIO:
    opener: Any = gzip.open if path.suffix == ".gz" else open
    file: TextIO = opener(path, "rt", encoding="utf-8-sig")
    return file


def json_record(path: Path, line: int, text: str) -> dict[str, Any]:
    """One line of a JSONL file. A blank one is an empty record."""
    if text.isspace():
        return {}
    try:
        record = from_json(text.rstrip())
    except ValueError as error:
        problem = str(error).replace("line 1 ", "")
        hint = ". Name a file that holds one list .json" * text.startswith("[")
        raise InputError(f"{label(path)}:{line}: not valid JSON: {problem}{hint}") from None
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
        raise InputError(f"{label(path)}: not valid JSON: {error}.{hint}") from None
    if isinstance(data, dict):  # {"data": [...]} and the like
        lists = [value for value in data.values() if isinstance(value, list)]
        data = lists[0] if len(lists) == 1 else data
    if not (isinstance(data, list) and all(isinstance(record, dict) for record in data)):
        raise InputError(f"{label(path)}: expected a list of objects, one for each case")
    yield from enumerate(data, start=1)


def _parquet(path: Path) -> Records:
    try:
        frame = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{label(path)} is not a readable Parquet file: {error}") from None
    yield from enumerate(frame.iter_rows(named=True), start=1)
