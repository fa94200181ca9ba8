"""Print rows as a table, CSV or JSON."""

import csv
import json
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any

import typer

from squer_assets.text import inert, printable


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the rows.")]


def say(message: str, *, aside: bool = False) -> None:
    print(printable(message), file=sys.stderr if aside else sys.stdout)


@contextmanager
def prints_aside() -> Iterator[None]:
    """Standard output is for results: what users' own code prints goes to standard error."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """An empty row is a gap. In a pipe or a log, lines are not wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        side: Any = "right" if index in right else "left"
        table.add_column(Text(printable(name)), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _jsonable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    return value.isoformat() if hasattr(value, "isoformat") else value


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if hasattr(value, "tzinfo"):
        return str(value.replace(microsecond=0))
    return "" if value is None else str(value)


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    shown = printable if sys.stdout.isatty() else str
    if form is Format.json:
        encode = json.JSONEncoder(ensure_ascii=sys.stdout.isatty(), default=str).encode
        sys.stdout.write("[")
        for index, row in enumerate(rows):
            record = dict(zip(header, map(_jsonable, row), strict=True))
            sys.stdout.write((",\n" if index else "") + encode(record))
        print("]")
    elif form is Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(inert, header))
        writer.writerows(
            [shown(inert(c)) if isinstance(c, str) else c for c in row] for row in rows
        )
    else:
        listed = list(rows)
        numbers = {
            i for row in listed for i, c in enumerate(row) if isinstance(c, int | float | Decimal)
        }
        print_table(header, ([_cell(cell) for cell in row] for row in listed), numbers)
