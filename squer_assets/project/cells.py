"""Cells as JSON text.

So a column may mix text and lists, nothing is ever inferred from a cell's looks, and a large
file is not a heap of Python objects.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json

from squer_assets.errors import InputError
from squer_assets.limits import MAX_CELL, MAX_COLUMNS, MAX_DEPTH, TOO_DEEP, TOO_LONG, TOO_WIDE

CHUNK = 10_000  # rows held as Python objects at a time
Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line number


class RecordError(InputError):
    """One of several records is past a limit. `index` says which, so that its line can be named."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


@lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """The form in which `Ticket ID`, `ticket-id` and `ticket_id` are one name."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def encode(values: Iterable[Any]) -> pl.Series:
    texts = (to_json(value, inf_nan_mode="null", bytes_mode="base64").decode() for value in values)
    return pl.Series([None if text == "null" else text for text in texts], dtype=pl.String)


def decode(cells: pl.Series) -> list[Any]:
    values: list[Any] = from_json(f"[{cells.fill_null('null').str.join(',').item()}]")
    return values


def text_in(cell: pl.Expr) -> pl.Expr:
    """Text as it is; numbers, lists and objects as JSON."""
    return pl.coalesce(
        pl.when(cell.str.starts_with('"')).then(cell).str.json_decode(pl.String), cell
    )


def as_text(cells: pl.Series) -> pl.Series:
    return cells.to_frame("cell").select(text_in(pl.col("cell")).alias(cells.name)).to_series()


def is_blank(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r'^("(\s|\\[nrt])*"|\[\])$').fill_null(True)


def cells_of(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) > MAX_COLUMNS:
        extra = list(names)[MAX_COLUMNS]
        index = next(index for index, record in enumerate(records) if extra in record)
        raise RecordError(f"with {extra!r}, the file {TOO_WIDE}", index)
    columns = {name: encode(record.get(name) for record in records) for name in names}
    for name, cells in columns.items():
        for index in _suspects(cells):
            value = records[index][name]
            if len(value if isinstance(value, str) else cells[index]) > MAX_CELL:
                raise RecordError(f"the cell in {name!r} {TOO_LONG}", index)
            if _depth(value) > MAX_DEPTH:
                raise RecordError(f"the cell in {name!r} {TOO_DEEP}", index)
    return pl.DataFrame(columns)


def _suspects(cells: pl.Series) -> list[int]:
    """The few cells with enough bytes or brackets to be past a limit."""
    sizes = cells.str.len_bytes()
    if not (large := sizes > 2 * MAX_DEPTH).any():
        return []
    nests = cells.set(~large | cells.str.starts_with('"'), None).str
    brackets = nests.count_matches("[", literal=True) + nests.count_matches("{", literal=True)
    return ((sizes > MAX_CELL) | (brackets > MAX_DEPTH)).arg_true().to_list()


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if type(item) in (list, dict)]:
        level = [v for item in level for v in (item.values() if type(item) is dict else item)]
        depth += 1
    return depth
