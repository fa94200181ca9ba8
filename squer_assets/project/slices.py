"""How a suite groups its cases: slices, clusters and weights."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.limits import MAX_SLICE_VALUES, MAX_SLICES
from squer_assets.names import composed
from squer_assets.project.cases import ROLES, Cases, is_blank
from squer_assets.project.cells import as_text, decode, encode
from squer_assets.project.suite import Suite
from squer_assets.project.typed_lists import holds_lists
from squer_assets.stats.family import ALL, SliceKey
from squer_assets.stats.resampling import Floats, Ints
from squer_assets.typed import typed_list

BLANK = "(blank)"
SEARCHED_VALUES, SEARCHED_CASES = 50, 10  # of a column: its commonest values, each of this size


class Layout:
    """Without `strict`, a declared column that the cases lack is passed over: they may be old."""

    def __init__(self, suite: Suite, cases: Cases, *, strict: bool = True) -> None:
        self.cases, spec = cases, suite.spec
        self.slices: dict[SliceKey, Ints] = {ALL: np.arange(len(cases))}
        self.columns: list[str] = []

        def has(name: str) -> bool:
            if present := strict or bool(cases.holding([name])):
                self.columns.append(name)
            return present

        for index, (name, how) in enumerate(spec.sliced):
            with suite.file.at("slices", index):
                if name == "all":
                    raise InputError("'all' is the name of the whole set, so no slice can have it")
                if has(name):
                    self.slices |= _declared(name, cases.column(name), how)
                if len(self.slices) - 1 > MAX_SLICES:
                    raise InputError(
                        f"with {name}, the suite is over its limit of {MAX_SLICES:,} slices"
                    )
        self.clusters = cases.ids.rank("ordinal").to_numpy().astype(np.int64)
        cluster = spec.cluster or next(iter(cases.holding(["cluster"])), None)
        if cluster and has(cluster):
            with suite.file.at("cluster"):
                cells = cases.column(cluster)
            shared = as_text(cells).str.strip_chars().rank("dense").fill_null(0).to_numpy()
            self.clusters = np.where(is_blank(cells), self.clusters + len(cases), shared)
        self.strata: Ints | None = None
        for name, shares in spec.weights.items():
            if has(name):
                with suite.file.at("weights", name):
                    self._weigh(_texts(cases.column(name)), shares, strict)
        self.spec = [spec.sliced, cluster, spec.weights]

    def _weigh(self, values: pl.Series, shares: dict[str, float], strict: bool) -> None:
        present = set(values.unique())
        shares = {composed(value): share for value, share in shares.items()}
        if stray := present - set(shares):
            if not strict:
                return
            raise InputError(f"the weights give no share to {min(stray)!r}")
        if strict and (absent := {value for value in shares if shares[value]} - present):
            raise InputError(f"no case has this value: {unknown('value', min(absent), present)}")
        self.strata = values.replace_strict(list(shares), range(len(shares))).to_numpy()
        self.shares = np.array(list(shares.values()))

    def weights_of(self, rows: Ints) -> Floats | None:
        """Weights under which each value has its stated share among `rows`."""
        if self.strata is None:
            return None
        strata = self.strata[rows]
        return np.asarray(np.maximum(self.shares[strata], 1e-12) / np.bincount(strata)[strata])

    def searched(self, excluded: Collection[str]) -> dict[SliceKey, Ints]:
        """Slices that nobody declared: the other columns' values, and bands of input length."""
        taken = {*ROLES, *excluded, *(name for name in self.columns if "." not in name)}
        held = self.cases.holding(taken)
        left = [name for name in self.cases.cells.columns if name not in held]
        candidates = dict(self._flattened(left))
        if "input" in self.cases.cells.columns:
            candidates["input length"] = (
                as_text(self.cases.cells["input"]).str.len_chars().cast(str)
            )
        found: dict[SliceKey, Ints] = {}
        for name, cells in candidates.items():
            if name in (*self.columns, "all"):
                continue
            is_measure = name == "input length" or cells.n_unique() > 20
            if is_measure and _numbers(cells).count() == (~is_blank(cells)).sum():
                cells = _binned(cells, 4)
            groups = _groups(cells, at_least=SEARCHED_CASES)
            for value in sorted(groups, key=lambda value: -len(groups[value]))[:SEARCHED_VALUES]:
                if len(groups[value]) < len(self.cases) and len(found) < MAX_SLICES:
                    found[name, value] = groups[value]
        return found

    def _flattened(self, names: list[str]) -> Iterator[tuple[str, pl.Series]]:
        for name in names:
            cells = self.cases.cells[name]
            objects = decode(cells.filter(cells.str.starts_with("{")).head(100))
            keys = list(dict.fromkeys(key for value in objects for key in value if "." not in key))
            yield from self.cases.select(f"{name}.{key}" for key in keys[:20]).items()
            if not objects:
                yield name, cells


def _texts(cells: pl.Series) -> pl.Series:
    text = as_text(cells).str.strip_chars().str.normalize("NFC")
    return pl.select(pl.when(is_blank(cells)).then(pl.lit(BLANK)).otherwise(text)).to_series()


def _declared(name: str, cells: pl.Series, how: Any) -> dict[SliceKey, Ints]:
    if how:
        cells = _hours(cells) if how == "hour" else _binned(cells, how["bins"])
    elif holds_lists(cells):
        cells = encode(map(_tags, decode(cells)))
    if cells.n_unique() > MAX_SLICE_VALUES and not cells.str.starts_with("[").any():
        raise InputError(f"{name} has over {MAX_SLICE_VALUES:,} values. For numbers, set `bins`.")
    groups = _groups(cells)
    if len(groups) > MAX_SLICE_VALUES:
        raise InputError(f"{name} has {len(groups):,} tags; a slice can have {MAX_SLICE_VALUES:,}")
    return {(name, value): rows for value, rows in groups.items()}


def _tags(cell: Any) -> Any:
    """Tags typed into a spreadsheet's cell as a list. `[0, 10]` is rather the name of a range."""
    tags = typed_list(cell)
    return tags if isinstance(tags, list) and all(isinstance(tag, str) for tag in tags) else cell


def _groups(cells: pl.Series, at_least: int = 1) -> dict[str, Ints]:
    """The rows of each value. A list puts a case in several."""
    rows = pl.int_range(len(cells), eager=True)
    if cells.str.starts_with("[").any():
        tags = [(tags or [None]) if isinstance(tags, list) else [tags] for tags in decode(cells)]
        rows = pl.Series([row for row, values in enumerate(tags) for _ in values])
        cells = encode(tag for values in tags for tag in values)
    alike = pl.DataFrame({"row": rows, "cell": cells}).group_by("cell").agg("row")
    groups = (
        alike.group_by(value=_texts(alike["cell"]))
        .agg(pl.col("row").explode().unique().sort())
        .filter(pl.col("row").list.len() >= at_least)
    )
    number = pl.col("value").str.extract(r"^(?:from )?(-?[0-9.]+)").cast(float, strict=False)
    groups = groups.sort(
        ~pl.col("value").str.starts_with("under "), number, "value", nulls_last=True
    )
    return {
        value: rows.to_numpy() for value, rows in zip(groups["value"], groups["row"], strict=True)
    }


def _numbers(cells: pl.Series) -> pl.Series:
    return as_text(cells).str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)


def _written_numbers(cells: pl.Series) -> pl.Series:
    """Also `1,250.5` and `1.250,5`, where the column as a whole shows which of them it uses."""
    plain, filled = _numbers(cells), (~is_blank(cells)).sum()
    if plain.count() == filled:
        return plain
    text = as_text(cells).str.normalize("NFKC").str.strip_chars().str.replace("−", "-")
    readings = []
    for point, group in (".,", ",."):
        form = rf"^[-+]?([0-9]*|[1-9][0-9]{{0,2}}([{group} '][0-9]{{3}})+)([{point}][0-9]*)?$"
        digits = text.set(~text.str.contains(form), None).str.replace_all(f"[{group} ']", "")
        readings.append(digits.str.replace(",", ".").cast(pl.Float64, strict=False))
    with_point, with_comma = readings[0].fill_null(plain), readings[1]
    if with_comma.count() == with_point.count() == filled and (with_point != with_comma).any():
        row = (with_point != with_comma).arg_true()[0]
        raise InputError(
            f"{cells.name} holds {cells[row]}, which may be {with_point[row]:g} or "
            f"{with_comma[row]:g}. Write it with a decimal point and no grouping."
        )
    return with_comma if with_comma.count() > with_point.count() else with_point


def _readable(cells: pl.Series, parsed: pl.Series, kind: str) -> None:
    if (unread := parsed.is_null() & ~is_blank(cells)).any():
        raise InputError(f"{cells.name} holds {cells.filter(unread)[0][:60]}, which is not {kind}")


def _binned(cells: pl.Series, bins: int | list[float]) -> pl.Series:
    """`bins` is the edges, or a number of bins of equal size. A bin includes its lower edge."""
    if (bins if isinstance(bins, int) else len(bins) + 1) > MAX_SLICE_VALUES:
        raise InputError(f"{cells.name}: a slice can have {MAX_SLICE_VALUES:,} bins")
    numbers = _written_numbers(cells)
    _readable(cells, numbers, "a number")
    if not numbers.count():
        return cells
    if isinstance(bins, int):
        known = numbers.drop_nulls().to_numpy()
        cuts = np.quantile(known, np.arange(1, bins) / bins, method="higher")
        bins = cuts[cuts > known.min()].tolist() or [known.min()]
    edges = sorted(set(bins))
    shown = [f"{edge:.10g}" for edge in edges]
    names = [
        f"under {shown[0]}",
        *(f"{a} to under {b}" for a, b in pairwise(shown)),
        f"from {shown[-1]}",
    ]
    labels = encode(names).gather(np.searchsorted(edges, numbers.to_numpy(), side="right"))
    return pl.select(pl.when(numbers.is_not_null()).then(labels)).to_series()


def _hours(cells: pl.Series) -> pl.Series:
    """The hour as it is written. A number counts seconds or milliseconds since 1970, in UTC."""
    text, moment = pl.lit(as_text(cells).str.to_lowercase()), pl.lit(_numbers(cells))
    written = text.str.extract(r"(?:^|[t\s])([01]?[0-9]|2[0-3]):[0-5][0-9]").cast(int)
    half = text.str.extract(r"[0-9]\s*([ap])\.?m\b")
    clock = pl.when(half.is_null()).then(written).otherwise(written % 12 + 12 * (half == "p"))
    seconds = pl.when(moment > 1e11).then(moment / 1000).when(moment > 1e8).then(moment)
    hours = pl.select(pl.coalesce(clock, (seconds // 3600 % 24).cast(int))).to_series()
    _readable(cells, hours, "a timestamp with an hour")
    return '"' + hours.cast(str).str.zfill(2) + '"'
