"""Read rows under a header: CSV, TSV and workbooks."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from squer_assets.errors import InputError, unknown
from squer_assets.limits import MAX_CELL, MAX_COLUMNS, TOO_LONG, TOO_WIDE
from squer_assets.project.cells import Records, loose
from squer_assets.yamlfile import label

HEADER_WITHIN = 30  # rows
_HEADER_LINE = 2**17  # characters of a line that are searched for the header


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
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{label(path)}:{line}: the header {TOO_WIDE}")
    names = [name or f"column_{index + 1}" for index, name in enumerate(header)]
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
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


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    file.seek(0)
    for line, text in enumerate(file, start=1):
        if len(text) > MAX_CELL:
            raise InputError(f"{label(path)}:{line}: this line {TOO_LONG}")
        yield text


def delimited(path: Path, file: TextIO, wanted: set[str]) -> Records:
    csv.field_size_limit(MAX_CELL)
    with file:
        top = [text[:_HEADER_LINE] for text in islice(_lines(path, file), HEADER_WITHIN)]
        found = {mark: _find_header(csv.reader(top, delimiter=mark), wanted) for mark in ",;\t|"}
        mark = max(found, key=lambda mark: found[mark][0])
        skip = found[mark][1]
        header = next(islice(csv.reader(top, delimiter=mark), skip, None), [])
        # Where the header is typed as "a, b, c", so are the rows.
        spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])

        def rows(quoted: bool) -> Iterator[tuple[int, Sequence[str]]]:
            reader = csv.reader(
                _lines(path, file),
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
                problem = f"a cell {TOO_LONG}" if "field limit" in str(error) else error
                raise InputError(
                    f"{label(path)}:{line}: {problem}. "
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


def workbook(path: Path, wanted: set[str], sheet: str | None) -> Records:
    from squer_assets.project.workbook import open_workbook

    with open_workbook(path) as sheets:
        if sheet and sheet not in sheets:
            raise InputError(f"{label(path)}: {unknown('sheet', sheet, sheets)}")
        found = {
            name: _find_header(sheets[name].rows(), wanted)
            for name in ([sheet] if sheet else sheets)
        }
        best = max(found, key=lambda name: found[name][0])
        matches = {name: rank[0] for name, (rank, _) in found.items() if rank[0]}
        tied = [name for name in matches if matches[name] == matches[best]]
        shown = [name for name in matches if not sheets[name].is_hidden]
        # A hidden sheet is never taken in place of one that its author sees.
        rivals = [name for name in tied if name in shown] or [*tied, *shown] or [best]
        if len(rivals) > 1:
            raise InputError(
                f"{label(path)} has cases on the sheets {', '.join(rivals)}. Set `sheet:` to one."
            )
        rows = sheets[rivals[0]].rows_from(found[rivals[0]][1] + 1)
        yield from _under_header(path, rows, ragged=True)
