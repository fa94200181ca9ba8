"""People's labels: a sheet to fill in, and reading it back."""

import csv
import random
import re
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.hashing import digest
from squer_assets.lake.layout import TABLES
from squer_assets.lake.store import Lake, Row, schema
from squer_assets.metrics.predictions import label_of, number_of
from squer_assets.metrics.rubric import Rubric
from squer_assets.pipeline.runs import Run, Runs
from squer_assets.project.cells import as_text, decode, loose
from squer_assets.project.tables import read_table
from squer_assets.text import inert
from squer_assets.yamlfile import label

_VERDICTS = {"yes": 1.0, "no": 0.0, "pass": 1.0, "fail": 0.0, "true": 1.0, "false": 0.0}
_SHOWN = ("item", "input", "context", "reference", "data", "output")


def items_of(run: Run) -> pl.DataFrame:
    """The run's answers, each with an `item`: a hash of the case and the answer alone.

    So a label holds for any later run that gives the same answer, and for any judge.
    """
    answers = run.read("outputs").filter(pl.col("status") != "error")
    rows = answers.select("case_id", "sample", "output", "data").collect()
    rows = rows.join(
        run.contents(["input", "context", "reference"]), "case_id", maintain_order="left"
    )
    items = ["i" + digest(*row, length=12) for row in rows.drop("sample").iter_rows()]
    return rows.with_columns(item=pl.Series(items, dtype=pl.String), model=pl.lit(run.model))


def scale_of(run: Run, name: str) -> tuple[float, float] | None:
    """The scale of a run's scores. Its rubric may have changed since, so its prompt is asked."""
    instructions = run.manifest["metrics"][name].get("prompts") or [""]
    if ends := re.search(r"from (\S+) \(fails it\) to (\S+) \(meets it", instructions[0] or ""):
        return float(ends[1]), float(ends[2])
    return metric.bounds if (metric := run.metric(name)) else None


def _criteria(runs: list[Run], metric: str | None) -> dict[str, Any]:
    """The columns to label, each with its scale."""
    entries = runs[0].manifest["metrics"]
    judged = [
        name
        for name, entry in entries.items()
        if "judge" in entry and entry["metric"] != "pairwise"
    ]
    if metric and metric not in entries:
        raise InputError(unknown("metric", metric, entries))
    if metric and entries[metric]["metric"] == "pairwise":
        raise InputError(
            f"{metric} compares two answers, and a sheet shows one at a time. Label another metric."
        )
    if not (metric or judged):
        raise InputError("the suite has no judged metric. Name one to check with --metric.")
    scales: dict[str, Any] = {}
    for name in [metric] if metric else judged:
        found = runs[0].metric(name)
        criteria = [f"{name}.{own}" for own in found.criteria] if isinstance(found, Rubric) else []
        scales |= dict.fromkeys(criteria or [name], scale_of(runs[0], name))
    return scales


def export_sheet(
    runs: Runs, path: Path, size: int, metric: str | None, model: str | None
) -> tuple[int, dict[str, Any]]:
    """A random sample of the current answers, without the judge's scores or the models' names."""
    if path.exists():
        raise InputError(
            f"{label(path)} already exists, and may hold labels. Name another with -o."
        )
    chosen = [runs.find(model, None)] if model else runs.current()
    scales, cases = _criteria(chosen, metric), chosen[0].eval_set.cases
    pool = pl.concat(items_of(run) for run in chosen)
    seed = digest(
        [run.commit["run_id"] for run in chosen], len(runs.lake.parts("labels", runs.suite.name))
    )
    drawn = pool[random.Random(seed).sample(range(len(pool)), min(size, len(pool)))]
    rows = drawn.unique("item", maintain_order=True)
    rows = rows.join(
        cases.ids.to_frame().with_row_index("row"), on="case_id", maintain_order="left"
    )
    texts: dict[str, pl.Series] = {
        role: as_text(cases.cells[role].gather(rows["row"]))
        for role in ("input", "context", "reference")
        if role in cases.cells.columns
    }
    texts |= {name: rows[name] for name in ("data", "output") if rows[name].count()}
    blanks = [
        {**row, "metric": name, "low": scale and scale[0], "high": scale and scale[1]}
        for row in drawn.select("item", "case_id", "model").to_dicts()
        for name, scale in scales.items()
    ]
    part = _store(runs.lake, runs.suite.name, blanks, dataset_hash=chosen[0].commit["dataset_hash"])
    used = runs.lake.read("labels", runs.suite.name).filter(pl.col("metric").is_in(list(scales)))
    # Once a scale has changed, an item alone no longer says which one its sheet is on.
    is_rescaled = len(used.select("metric", "low", "high").unique().collect()) > len(scales)
    items = rows["item"] + f"-{part[:6]}" * is_rescaled
    with path.open(
        "w", encoding="utf-8-sig", newline=""
    ) as file:  # the mark tells Excel it is UTF-8
        writer = csv.writer(file)
        writer.writerow(["item", *texts, *scales])
        writer.writerows(
            [*map(inert, row), *[""] * len(scales)]
            for row in zip(items, *texts.values(), strict=True)
        )
    return len(rows), scales


def _store(lake: Lake, suite: str, rows: list[dict[str, Any]], **facts: Any) -> str:
    table = pl.from_dicts(rows, schema=schema(TABLES["labels"])).drop("part", "stored_at", *facts)
    now = datetime.now(UTC)
    part = digest(rows, facts, now)
    lake.write("labels", suite, part, table.lazy().drop("suite"), stored_at=now, **facts)
    return part


def _on_own_scale(slots: list[Row], export: str) -> list[Row]:
    """Of an item's blank cells, those on the scale of `export`, or else of its first sheet."""
    scales = {
        (slot["suite"], slot["metric"]): (slot["low"], slot["high"])
        for slot in sorted(slots, key=lambda slot: slot["stored_at"], reverse=True)
        if slot["part"].startswith(export)
    }
    return [s for s in slots if scales.get((s["suite"], s["metric"])) == (s["low"], s["high"])]


def _value_of(typed: str, low: float | None, high: float | None) -> float:
    """`yes` is 1 and `80%` is 0.8, so neither can stand on a scale that goes past 1."""
    scale = f" from {low:g} to {high:g}" if low is not None else ""
    low, high = -1e300 if low is None else low, 1e300 if high is None else high
    word = typed.strip("\"'*.").casefold()
    value = _VERDICTS.get(word, number_of(label_of(typed)))
    is_share = word in _VERDICTS or word.endswith("%")
    if not low <= value <= high or (is_share and scale and high > 1):
        raise ValueError(f"not a number{scale}")
    if re.fullmatch(r"-?[1-9][0-9]{0,2},[0-9]{3}", word) and low <= value * 1000 <= high:
        raise ValueError(f"which may be {value:g} or {value * 1000:g}")
    return value


def import_sheet(
    lake: Lake, suites: list[str], path: Path, when: datetime | None
) -> dict[str, int]:
    """Store a sheet's labels, and count them by suite. Blank cells are passed over."""
    table = read_table(path, ["item", "input", "output"])
    cells = {column.name: decode(column) for column in table.cells}
    named = {**{loose(name): name for name in cells}, **{name: name for name in cells}}
    if "item" not in named:
        raise InputError(f"{label(path)} has no `item` column. Start from `squer labels export`.")
    exported: dict[str, list[Row]] = {}
    for suite in suites:
        for slot in (
            lake.read("labels", suite).filter(pl.col("value").is_null()).collect().to_dicts()
        ):
            exported.setdefault(slot["item"], []).append(slot)
    items = [str(item).strip() for item in cells[named["item"]]]
    slots = {}
    for item in items:
        stored, _, export = item.partition("-")
        slots[item] = _on_own_scale(exported.get(stored, []), export)
    metrics = {slot["metric"] for own in slots.values() for slot in own}
    columns = {metric: named.get(metric, named.get(loose(metric))) for metric in metrics}
    missing = sorted(metric for metric in metrics if not columns[metric])
    for name in sorted(set(cells) - {*columns.values(), *_SHOWN}):
        nearest = get_close_matches(loose(name), missing, n=1, cutoff=0.9)
        if nearest and any(cells[name]):
            raise InputError(f"{label(path)}: {unknown('column', name, nearest)}")
    given: dict[tuple[str, str], float] = {}
    for row, item in enumerate(items):
        if not slots[item]:
            raise InputError(
                f"{table.where(row)}: the item {item!r} was not exported from this lake"
            )
        for slot in slots[item]:
            column = columns[slot["metric"]]
            if not column or (typed := str(cells[column][row]).strip()) in ("", "None"):
                continue
            try:
                value = _value_of(typed, slot["low"], slot["high"])
            except ValueError as error:
                raise InputError(
                    f"{table.where(row)}: {slot['metric']} is {typed!r}, {error}"
                ) from None
            if given.setdefault((item, slot["metric"]), value) != value:
                raise InputError(f"{table.where(row)}: {item} is labelled twice, and differently")
    if not given:
        raise InputError(f"{label(path)} holds no label under {' or '.join(sorted(metrics))}")
    by_suite: dict[str, list[dict[str, Any]]] = {}
    for (item, metric), value in given.items():
        for slot in (slot for slot in slots[item] if slot["metric"] == metric):
            by_suite.setdefault(slot["suite"], []).append({**slot, "value": value})
    saved = when.replace(tzinfo=UTC) if when else datetime.fromtimestamp(path.stat().st_mtime, UTC)
    for suite, rows in by_suite.items():
        _store(lake, suite, rows, labelled_at=saved)
    return {
        suite: len({(row["item"], row["metric"]) for row in rows})
        for suite, rows in by_suite.items()
    }
