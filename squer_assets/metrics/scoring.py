"""Choose metrics by name and run them, the same way for a suite and for `score`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from squer_assets.errors import InputError, SettingError, SquerError, redact
from squer_assets.limits import PATTERN_PACE, PATTERN_SECONDS
from squer_assets.metrics.base import (
    METRICS,
    Batch,
    Metric,
    Ruling,
    Scores,
    Tables,
)
from squer_assets.metrics.patterns import find_all, paced
from squer_assets.names import check_name

BATCH = 5_000
LACKS = "the case has no "
SCORED = pl.Schema(
    {
        "row": pl.UInt32(),
        "metric": pl.String(),
        "value": pl.Float64(),
        "reason": pl.String(),
        "stats": pl.List(pl.Float64),
    }
)


def create_metrics(specs: Iterable[Any]) -> dict[str, Metric]:
    """Metrics by the names that their scores get, from `name` or `{name: {settings}}` entries."""
    metrics: dict[str, Metric] = {}
    for index, spec in enumerate(specs):
        entry = {spec: None} if isinstance(spec, str) else spec
        if not isinstance(entry, Mapping) or len(entry) != 1:
            raise SettingError("write a metric as `- name` or `- name: {setting: value}`", index)
        ((kind, given),) = entry.items()
        if not isinstance(given, Mapping | None):
            raise SettingError(f"write the settings of {kind} as `{{setting: value}}`", index)
        settings = dict(given or {})
        name = str(kind if (own := settings.pop("name", None)) is None else own)
        if short := re.fullmatch(r"(\w+)([@^])([0-9]+)", kind):  # ndcg@10, recall@5, pass^3
            settings["k"], long = (
                int(short[3]),
                f"{short[1]}_{'at' if short[2] == '@' else 'hat'}_k",
            )
            kind = long if long in METRICS.classes else short[1]
        try:
            check_name("metric", name, " -@^")
        except InputError as error:
            raise SettingError(str(error), index) from None
        if name in metrics:
            raise SettingError(f"{name} is listed twice; give one of them its own `name:`", index)
        try:
            metrics[name] = METRICS.create(kind, settings)
        except SettingError as error:
            message = f"{kind}: {error}" if kind in METRICS.classes else str(error)
            raise SettingError(message, index, kind, *error.path) from None
    return metrics


def accepted(reference: Any) -> list[str]:
    """A case's reference as the list of its accepted answers."""
    if isinstance(reference, str):
        return [reference] if reference.strip() else []
    items = reference if isinstance(reference, list | tuple | np.ndarray) else [reference]
    texts = (value_text(item) for item in items if item is not None and item == item)  # not NaN
    return [text for text in texts if text.strip()]


def value_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    value = value.item() if isinstance(value, np.generic) else value
    return json.dumps(value, ensure_ascii=False, default=str)


def evaluate(name: str, metric: Metric, batch: Batch) -> tuple[pl.DataFrame, Tables]:
    """`row, metric, value, reason, stats` for each answer and part. Skipped ones have no value."""
    lacking = metric.unreadable(batch)
    for column in metric.columns():
        values = batch.references if column == "reference" else batch.columns[column]
        reason = f"{LACKS}{column}"
        if column != "reference" or not all(values):
            lacking |= {row: reason for row, value in enumerate(values) if _is_blank(metric, value)}
    rows = [row for row in range(len(batch)) if row not in lacking]
    skipped = [{"row": row, "metric": name, "reason": why} for row, why in lacking.items()]
    frames, tables = [pl.from_dicts(skipped, schema=SCORED)], {}
    try:
        if rows:
            scores, notes = _compute(metric, batch.take(rows) if lacking else batch)
            frames += _frames(name, scores, notes, rows)
            tables = dict(scores.tables)
    except SquerError:
        raise
    except TimeoutError:
        raise SquerError(
            f"{name}: its pattern ran over {PATTERN_SECONDS} s on an output, or over "
            f"{PATTERN_PACE * 1000:g} ms on average. Look for nested repeats or a leading `.*`."
        ) from None
    except Exception as error:
        raise SquerError(redact(f"{name} failed: {type(error).__name__}: {error}")) from error
    return pl.concat(frames, how="diagonal"), tables


def _is_blank(metric: Metric, value: Any) -> bool:
    is_empty = isinstance(value, str | list) and not value
    return value is None or (is_empty and not metric.blank_is_a_value)


def _compute(metric: Metric, batch: Batch) -> tuple[Scores, list[str | None] | None]:
    notes = None
    if metric.extract:
        found = _extract(metric.extract, batch.outputs)
        batch = replace(batch, outputs=[text or "" for text in found])
        notes = ["the extract pattern found nothing" if text is None else None for text in found]
    result = metric.compute(batch)
    return result if isinstance(result, Scores) else Scores(result), notes


def _frames(
    name: str, scores: Scores, notes: list[str | None] | None, rows: list[int]
) -> Iterator[pl.DataFrame]:
    reason = pl.coalesce(
        *(pl.Series(texts, dtype=pl.String) for texts in (notes, scores.reasons) if texts),
        pl.when(pl.col("value").is_null()).then(pl.lit("the metric gave no value")),
    )
    for part, given in {"": scores.values, **scores.parts}.items():
        values = np.asarray(given, dtype=float)
        if values.shape != (len(rows),):
            raise ValueError(f"it gave {values.size} values for {len(rows)} answers")
        frame = pl.DataFrame({"row": pl.Series(rows, dtype=pl.UInt32), "value": values})
        frame = frame.with_columns(value=pl.when(pl.col("value").is_finite()).then("value"))
        frame = frame.with_columns(metric=pl.lit(f"{name}.{part}" if part else name), reason=reason)
        if scores.stats is not None and not part:
            if isinstance(scores.stats, np.ndarray):
                stats = pl.Series(scores.stats.astype(float).reshape(len(rows), -1)).arr.to_list()
            else:
                stats = pl.Series(
                    [list(map(float, row)) for row in scores.stats], dtype=SCORED["stats"]
                )
            frame = frame.with_columns(stats=stats)
        yield (
            frame
            if scores.rulings is None
            else _with_rulings(frame, scores.rulings, is_part=bool(part))
        )


def _with_rulings(
    frame: pl.DataFrame, rulings: Sequence[Sequence[Ruling]], *, is_part: bool
) -> pl.DataFrame:
    """A judge's failure is an error and never a score. Its cost stands on the metric's row."""

    def total(name: str) -> pl.Series:
        amounts = ([getattr(ruling, name) for ruling in own] for own in rulings)
        return pl.Series(
            [None if None in own else sum(own, 0.0) for own in amounts], dtype=pl.Float64
        )

    error, version = (
        pl.lit(
            pl.Series(
                [next(filter(None, (getattr(r, name) for r in own)), None) for own in rulings],
                dtype=pl.String,
            )
        )
        for name in ("error", "model_version")
    )
    costs = {} if is_part else {f"judge_{name}": total(name) for name in ("cost_usd", "spent_usd")}
    if not is_part:
        keys = [[ruling.key for ruling in own] for own in rulings]
        costs["request_key"] = pl.Series(keys, dtype=pl.List(pl.String))
    return frame.with_columns(
        value=pl.when(error.is_null()).then("value"),
        reason=pl.coalesce(error, "reason"),
        is_error=error.is_not_null(),
        judge_model=version,
        **costs,
    )


def _extract(pattern: str, outputs: list[str]) -> list[str | None]:
    """From each output's last match: the first group that took part, or else all of it."""
    found: list[str | None] = []
    for output in paced(outputs):
        matches = find_all(pattern, output)
        last = next((match for match in reversed(matches) if match[0]), None)
        found.append(last and next((text for text in last.groups() if text is not None), last[0]))
    return found
