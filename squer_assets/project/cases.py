"""An eval set's cases: their ids, their columns by role, and their content hashes."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.hashing import digest
from squer_assets.project.cells import CHUNK, as_text, decode, encode, loose
from squer_assets.project.cells import is_blank as is_blank
from squer_assets.project.tables import Table
from squer_assets.yamlfile import label

_STEP_BYTES = 2**25
ROLES = ("id", "input", "reference", "context")


@dataclass(frozen=True)
class Cases:
    ids: pl.Series
    cells: pl.DataFrame  # JSON text. `id` is always there, and other roles go by their role's name
    aliases: Mapping[str, str] = field(default_factory=dict)  # the file's name -> the role

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def bytes_each(self) -> int:
        return int(self.cells.estimated_size()) // max(len(self), 1) + 1

    @property
    def at_a_time(self) -> int:
        """How many of them to copy in one step."""
        return max(1, min(50_000, _STEP_BYTES // self.bytes_each))

    def take(self, rows: pl.Series) -> "Cases":
        return replace(self, ids=self.ids.gather(rows), cells=self.cells[rows])

    def followed_by(self, others: "Cases") -> "Cases":
        if not others:
            return self
        cells = pl.concat([self.cells, others.cells], how="diagonal")
        return replace(self, ids=pl.concat([self.ids, others.ids]), cells=cells)

    def sample(self, limit: int) -> "Cases":
        """The same `limit` cases each time, which any larger sample includes."""
        order = pl.Series([digest("trial", case_id) for case_id in self.ids]).arg_sort()
        return self.take(order.head(limit).sort())

    def holding(self, names: Iterable[str]) -> set[str]:
        """The columns that hold any of `names`. Names that the cases lack are passed over."""
        columns = set()
        for name in names:
            with suppress(InputError):
                columns.add(self.locate(name)[0])
        return columns

    def locate(self, name: str) -> tuple[str, list[str]]:
        """The column that `name` means, and for `column.key` the keys to follow inside it."""
        steps = name.split(".")
        for cut in range(len(steps), 0, -1):
            head = ".".join(steps[:cut])
            if (column := self._named.get(head, self._named.get(loose(head)))) is not None:
                return column, steps[cut:]
        raise InputError(unknown("column", name, [*self.aliases, *self.cells.columns]))

    @cached_property
    def _named(self) -> dict[str, str]:
        known = {**self.aliases, **{column: column for column in self.cells.columns}}
        return {**{loose(alias): column for alias, column in known.items()}, **known}

    def column(self, name: str) -> pl.Series:
        """The cells of a column, as JSON text."""
        column, keys = self.locate(name)
        cells = self.cells[column]
        for key in keys:
            cells = _pluck(cells, key)
        return cells.alias(name)

    def select(self, names: Iterable[str]) -> dict[str, pl.Series]:
        return {name: self.column(name) for name in names}

    def hash_of(self, cells: pl.Series) -> str:
        """A hash of one value for each case. The order of the rows does not matter."""
        state = hashlib.sha256()
        for start in range(0, len(self), CHUNK):
            chunk = cells.gather(self._by_id.slice(start, CHUNK)).fill_null("null")
            state.update(chunk.str.join("\n").item().encode() + b"\n")
        return state.hexdigest()[:16]

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {cells.name: self.hash_of(cells) for cells in self.cells}

    def hashes_of(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.hashes[self.locate(name)[0]] for name in names}

    @cached_property
    def _by_id(self) -> pl.Series:
        return self.ids.arg_sort()


def records(columns: Mapping[str, pl.Series], rows: pl.Series) -> list[dict[str, Any]]:
    """The given rows of columns of JSON text, as Python values."""
    if not columns:
        return [{} for _ in range(len(rows))]
    values = [decode(cells.gather(rows)) for cells in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def cases_from(table: Table, roles: Mapping[str, str | list[str]]) -> Cases:
    """Give the table's columns their roles, and its rows their ids."""
    raw = Cases(table.lines, table.cells)
    present = {loose(name) for name in table.cells.columns}
    by_role, aliases, used = {}, {}, set()
    for role in ROLES:
        source = roles.get(role, role)
        if source == "reference" and role not in roles and "reference" not in present:
            source = "label"  # as in a classifier's file of `label,score`
        try:
            places = [
                raw.locate(name) for name in ([source] if isinstance(source, str) else source)
            ]
        except InputError as error:
            if role in roles:
                raise InputError(f"{label(table.path)}: {error}") from None
            continue
        if isinstance(source, str):
            alike = [name for name in table.cells.columns if loose(name) == loose(source)]
            if len(alike) > 1 and source not in alike:
                raise InputError(
                    f"{label(table.path)}: both {alike[0]!r} and {alike[1]!r} could be the {role}. "
                    "Name one under `columns`."
                )
            by_role[role] = raw.column(source)
            aliases[source] = role
        else:
            by_role[role] = _as_lists([raw.column(name) for name in source])
        used |= {column for column, keys in places if not keys}
    extras = {
        f"file_{cells.name}" if loose(cells.name) in ROLES else cells.name: cells
        for cells in table.cells
        if cells.name not in used
    }
    ids = _given_ids(table, by_role["id"]) if "id" in by_role else _content_ids(by_role, len(raw))
    cells = pl.DataFrame({**by_role, "id": encode(ids), **extras})
    return Cases(ids.alias("case_id"), cells, aliases)


def _pluck(cells: pl.Series, key: str) -> pl.Series:
    plucked, seen = [], set[str]()
    for start in range(0, len(cells), CHUNK):
        objects = [v if isinstance(v, dict) else {} for v in decode(cells.slice(start, CHUNK))]
        seen.update(*objects)
        plucked.append(encode(value.get(key) for value in objects))
    if key not in seen:
        raise InputError(f"in the column {cells.name!r}: {unknown('key', key, seen)}")
    return pl.concat(plucked)


def _as_lists(columns: list[pl.Series]) -> pl.Series:
    filled = [pl.when(~is_blank(cells)).then(cells) for cells in columns]
    return pl.select(
        "[" + pl.concat_str(filled, separator=",", ignore_nulls=True) + "]"
    ).to_series()


def _given_ids(table: Table, cells: pl.Series) -> pl.Series:
    ids = as_text(cells).str.strip_chars()
    if (blank := is_blank(cells)).any():
        raise InputError(f"{table.where(blank.arg_true()[0])}: this case has no id")
    if (repeats := ~ids.is_first_distinct()).any():
        row = repeats.arg_true()[0]
        first = table.where((ids == ids[row]).arg_true()[0])
        raise InputError(f"{table.where(row)}: duplicate id {ids[row]!r}, first used at {first}")
    return ids


def _content_ids(by_role: Mapping[str, pl.Series], count: int) -> pl.Series:
    """A hash of input and context, and the number of its occurrence."""
    absent = pl.repeat(None, count, dtype=pl.String, eager=True)
    content = zip(by_role.get("input", absent), by_role.get("context", absent), strict=True)
    hashes = pl.DataFrame({"hash": [digest(*pair, length=12) for pair in content]})
    occurrence = pl.int_range(1, pl.len() + 1).over("hash")
    return hashes.select(pl.format("{}-{}", "hash", occurrence)).to_series()
