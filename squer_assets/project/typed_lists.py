"""Lists typed into a spreadsheet's cells, as JSON or as pandas writes them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from squer_assets.errors import InputError
from squer_assets.metrics.base import METRICS, PairMetric
from squer_assets.project.cases import Cases, cases_from
from squer_assets.project.cells import RecordError, as_text, cells_of, decode
from squer_assets.project.tables import Table
from squer_assets.typed import typed_list

_OPENS = r'^"\s*\['


def holds_lists(cells: pl.Series) -> bool:
    return cells.str.contains(_OPENS).any()


def cases_with_lists(
    table: Table, roles: Mapping[str, Any], lists: bool | None, metrics: Collection[Any]
) -> Cases:
    """The table's cases. Where the suite does not say what a typed list is, one is refused."""
    cases = cases_from(table, roles)
    if lists:
        sources = [source for source, role in cases.aliases.items() if role != "id"]
        return cases_from(_with_lists(table, sources), roles)
    if lists is None and table.is_spreadsheet:
        kinds = (kind for spec in metrics for kind in (spec if isinstance(spec, dict) else [spec]))
        # The metrics whose reference is a list by nature, such as a ranking, read it themselves.
        is_text = any(issubclass(METRICS.classes.get(str(k), object), PairMetric) for k in kinds)
        _refuse_lists(table, cases, ["input", "reference"] if is_text else ["input"])
    return cases


def _with_lists(table: Table, names: Collection[str]) -> Table:
    named = Cases(table.lines, table.cells).holding(names)
    columns = list(table.cells)
    for index, cells in enumerate(columns):
        if cells.name in named and holds_lists(cells):
            try:
                read = cells_of([{cells.name: typed_list(cell)} for cell in decode(cells)])
            except RecordError as error:
                raise InputError(f"{table.where(error.index)}: {error}") from None
            columns[index] = read.to_series()
    return replace(table, cells=pl.DataFrame(columns))


def _refuse_lists(table: Table, cases: Cases, roles: Collection[str]) -> None:
    """`["a", "b"]` may be two accepted answers, or the one text that a model must write."""
    for role in roles:
        cells = cases.cells.get_column(role, default=pl.Series(dtype=pl.String))
        rows = cells.str.contains(_OPENS).arg_true()
        for row, text in zip(rows, as_text(cells.gather(rows)), strict=True):
            match role, typed_list(text):
                case ("input", [{"role": _}, *_]) | ("reference", [str(), *_]):
                    raise InputError(
                        f"{table.where(row)}: the {role} {text[:60]} may be a list or text. "
                        "In the suite, set `lists: true` for a list, or `lists: false` for text."
                    )
