"""Read a file of online results: a row for each event, or for each model and period."""

import math
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.names import composed
from squer_assets.project.cells import decode, loose
from squer_assets.project.logs import moment_of
from squer_assets.project.tables import read_table
from squer_assets.yamlfile import label

_NAMES = {
    "model": ("model",),
    "period": ("period", "date", "day", "week", "month", "timestamp"),
    "metric": ("metric",),
    "value": ("value",),
    "successes": ("successes",),
    "n": ("n", "trials", "count", "total"),
    "sd": ("sd",),
}
KEY = ["model", "metric", "period"]
_WORDS = dict.fromkeys(("up", "yes", "true"), 1.0) | dict.fromkeys(("down", "no", "false"), 0.0)


def _decimal_mark(cells: list[Any]) -> str | None:
    """The one that some number shows by not being a group of thousands: `0,512` or `12,5`."""
    text = " ".join(cell for cell in cells if isinstance(cell, str))
    return next((m for m in ".," if re.search(rf"\b0[{m}]\d|[{m}](?!\d{{3}}\b)\d", text)), None)


def _number(cell: Any, mark: str | None, *, is_count: bool) -> float:
    """In a file that shows no mark, only a count is taken to be grouped: it has no fraction."""
    text = unicodedata.normalize("NFKC", str(cell)).strip().lower().replace("−", "-")
    if isinstance(cell, str) and (mark or is_count):
        groups = "[,. ']".replace(mark or "", "")
        if re.fullmatch(rf"-?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark or '.'}]\d+)?", text):
            text = re.sub(groups, "", text)
        text = text.replace(mark or ".", ".")
        if is_count and re.fullmatch(r"[1-9]\d{0,2}\.000", text):  # 10, or 10,000
            raise ValueError(cell)
    number = _WORDS[text] if text in _WORDS else float(text.removesuffix("%"))
    if not math.isfinite(number) or (is_count and (number < 0 or number % 1)):
        raise ValueError(cell)
    return number / 100 if text.endswith("%") else number


def _period(cell: Any) -> Any:
    is_month = isinstance(cell, str) and re.fullmatch(r"\d{4}-\d\d", cell.strip())
    return moment_of(f"{cell.strip()}-01" if is_month else cell)


def read_online(path: Path, metrics: Iterable[str] = ()) -> pl.DataFrame:
    """A row for each model, metric and period: a total with its `n`, or the `values` of events.

    `Thumbs up` and `thumbs_up` are one metric, spelled as in `metrics` or else as it first comes.
    """
    table = read_table(path, [name for names in _NAMES.values() for name in names])
    present = {loose(cells.name): cells for cells in table.cells}
    given = {
        role: decode(present[found[0]])
        for role, names in _NAMES.items()
        if (found := [name for name in names if name in present])
    }
    for role in ("model", "period", "metric", "n" if "successes" in given else "value"):
        if role not in given:
            raise InputError(f"{label(path)}: {unknown('column', role, table.cells.columns)}")
    numbers = [cell for name in ("value", "successes", "n", "sd") for cell in given.get(name, ())]
    rows, mark = [], _decimal_mark(numbers)
    for index, cells in enumerate(zip(*given.values(), strict=True)):
        try:
            rows.append(_row(dict(zip(given, cells, strict=True)), mark))
        except InputError as error:
            raise InputError(f"{table.where(index)}: {error}") from None
    spellings = {loose(name): name for name in metrics}
    for row in rows:
        row["metric"] = spellings.setdefault(loose(row["metric"]), row["metric"])
    frame = pl.DataFrame(rows, schema_overrides={"sd": pl.Float64}, infer_schema_length=None)
    if "n" not in given:
        return frame.group_by(KEY).agg(values=pl.col("value").sort())
    if (repeats := ~frame.select(pl.struct(KEY).is_first_distinct()).to_series()).any():
        where = table.where(repeats.arg_true()[0])
        raise InputError(f"{where}: this model, metric and period are already on an earlier row")
    return frame.filter(pl.col("n") > 0)


def new_events(given: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """The times at which a file adds to the stored events, or corrects them.

    Events have no ids. Those at a time that both have are the same ones if, over the span that
    both cover, most events recur. Between separate exports, only a few would, by chance.
    """
    both = given.join(stored.select(*KEY, old="values"), KEY, "full", coalesce=True)
    new, old, period = pl.col("values"), pl.col("old"), pl.col("period")
    if not (shared := both.drop_nulls()).is_empty():
        spans = (period.filter(side.is_not_null()) for side in (new, old))
        common = both.filter(period.is_between(s.min(), s.max()).over(KEY[:2]) for s in spans)
        recurring = shared.filter(new == old)["values"].list.len().sum()
        if 2 * recurring <= min(common.select(pl.col("values", "old").list.len().sum()).row(0)):
            model, metric, moment = shared.sort(new != old, "period").select(KEY).row(-1)
            raise InputError(
                f"{model} already has {metric} events at {moment:%Y-%m-%d %H:%M:%S}, and nothing "
                "tells whether this file repeats them or adds to them. Import all the events in "
                "one file, or the days' totals with their `n`."
            )
    is_new = old.is_null() | ((new != old) & (new.list.len() >= old.list.len()))
    return both.filter(is_new).drop("old")


def daily_totals(events: pl.DataFrame) -> pl.DataFrame:
    value = pl.col("value")
    totals = (
        events.select(*KEY[:2], pl.col("period").dt.truncate("1d"), value="values")
        .explode("value")
        .with_columns(is_rate=value.is_in([0.0, 1.0]).all().over("metric"))
        .group_by(*KEY, "is_rate")
        .agg(value.mean(), n=pl.len(), sd=value.std(ddof=0))
    )
    if totals["n"].max() == 1 and not totals["is_rate"].all():
        raise InputError("there is one value for each period. Add their counts, as `n`.")
    return totals


def _row(cells: dict[str, Any], mark: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {"sd": None}
    for name, cell in cells.items():
        if cell is None or not str(cell).strip():
            continue
        try:
            if name in ("model", "metric"):
                row[name] = composed(str(cell).strip())
            elif name == "period":
                row[name] = _period(cell)
            else:
                row[name] = _number(cell, mark, is_count=name in ("n", "successes"))
        except (ValueError, OverflowError):
            kind = dict.fromkeys(("n", "successes"), "a count such as 10000")
            kind["period"] = "a date such as 2027-01-31"
            raise InputError(
                f"{name} is {cell!r}, which is not {kind.get(name, 'a number such as 0.5')}"
            ) from None
    if (successes := row.pop("successes", None)) is not None and "n" in row:
        row["value"] = successes / (row["n"] or 1)
    for name in ("model", "period", "metric", "value", *({"n"} & set(cells))):
        if name not in row:
            raise InputError(f"this row has no {name}")
    row["is_rate"] = row["sd"] is None
    if "n" in row and row["is_rate"] and not 0 <= row["value"] <= 1:
        raise InputError(
            f"{row['value']:g} is not a rate from 0 to 1. Write a percentage with %, and give a "
            "mean of another kind its standard deviation, in the column `sd`."
        )
    return row
