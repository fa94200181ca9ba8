"""Which cases belong to which slice."""

import polars as pl

from squer_assets.errors import InputError, SettingError
from squer_assets.project.cases import Cases, is_blank
from squer_assets.project.tables import as_text, decode, encode

MAX_VALUES = 1_000
BLANK = "(blank)"


def slice_members(cases: Cases, names: list[str]) -> dict[tuple[str, str], pl.Series]:
    """The rows of each slice and value, the whole set first. A list puts a case in several."""
    members = {("all", "all"): pl.int_range(len(cases), dtype=pl.UInt32, eager=True)}
    for index, name in enumerate(names):
        try:
            if name == "all":
                raise InputError("'all' is the name of the whole set, so no slice can have it")
            members |= {(name, value): rows for value, rows in _groups(cases.column(name)).items()}
        except InputError as error:
            raise SettingError(str(error), index) from None
    return members


def _groups(cells: pl.Series) -> dict[str, pl.Series]:
    frame = cells.to_frame("cell").with_row_index("row")
    if cells.str.starts_with("[").any():
        tags = [(tags or [None]) if isinstance(tags, list) else [tags] for tags in decode(cells)]
        rows = [row for row, values in enumerate(tags) for _ in values]
        flat = encode(tag for values in tags for tag in values)
        frame = pl.DataFrame({"row": pl.Series(rows, dtype=pl.UInt32), "cell": flat})
    text = as_text(frame["cell"]).str.strip_chars()
    frame = frame.with_columns(
        value=pl.when(is_blank(frame["cell"])).then(pl.lit(BLANK)).otherwise(text)
    )
    groups = frame.group_by("value").agg(pl.col("row").unique().sort()).sort("value")
    if len(groups) > MAX_VALUES:
        raise InputError(
            f"{cells.name} has {len(groups):,} values; a slice can have {MAX_VALUES:,}"
        )
    return dict(zip(groups["value"], groups["row"], strict=True))
