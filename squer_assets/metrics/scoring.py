"""Choose metrics by name and run them, the same way for a suite and for `score`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from squer_assets.errors import InputError, SettingError, SquerError, redact
from squer_assets.metrics.base import METRICS, PATTERN_SECONDS, Batch, Metric, Scores

BATCH = 5_000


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
        name = str(settings.pop("name", kind))
        if not re.fullmatch(r"\w[\w@ -]*", name):
            raise SettingError(f"{name!r}: a metric's name holds letters, digits and _-@", index)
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
    texts = (_text(item) for item in items if item is not None and item == item)  # not NaN
    return [text for text in texts if text.strip()]


def _text(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def evaluate(name: str, metric: Metric, batch: Batch) -> pl.DataFrame:
    """`row, metric, value, reason, stats` for each answer and part. Skipped ones have no value."""
    lacking: dict[int, str] = {}
    for column in metric.columns():
        values = batch.references if column == "reference" else batch.columns[column]
        reason = f"the case has no {column}"
        lacking |= {row: reason for row, value in enumerate(values) if value in (None, "", [])}
    rows = [row for row in range(len(batch)) if row not in lacking]
    frames = [
        pl.DataFrame(
            {"row": list(lacking), "metric": [name] * len(lacking), "reason": lacking.values()},
            schema={"row": pl.UInt32, "metric": pl.String, "reason": pl.String},
        )
    ]
    try:
        frames += _compute(name, metric, batch.take(rows) if lacking else batch, rows)
    except TimeoutError:
        raise SquerError(f"{name}: its pattern ran over {PATTERN_SECONDS} s on an output") from None
    except Exception as error:
        raise SquerError(redact(f"{name} failed: {type(error).__name__}: {error}")) from error
    empty = pl.DataFrame(schema={"value": pl.Float64, "stats": pl.List(pl.Float64)})
    return pl.concat([*frames, empty], how="diagonal")


def _compute(name: str, metric: Metric, batch: Batch, rows: list[int]) -> list[pl.DataFrame]:
    if not rows:
        return []
    notes = None
    if metric.extract:
        found = _extract(metric.extract, batch.outputs)
        batch = replace(batch, outputs=[text or "" for text in found])
        notes = ["the extract pattern found nothing" if text is None else None for text in found]
    result = metric.compute(batch)
    scores = result if isinstance(result, Scores) else Scores(result)
    reason = pl.coalesce(
        *(pl.Series(texts, dtype=pl.String) for texts in (notes, scores.reasons) if texts),
        pl.when(pl.col("value").is_null()).then(pl.lit("the metric gave no value")),
    )
    frames = []
    for part, given in {"": scores.values, **scores.parts}.items():
        values = np.asarray(given, dtype=float)
        if values.shape != (len(rows),):
            raise ValueError(f"it gave {values.size} values for {len(rows)} answers")
        frame = pl.DataFrame({"row": pl.Series(rows, dtype=pl.UInt32), "value": values})
        frame = frame.with_columns(value=pl.when(pl.col("value").is_finite()).then("value"))
        frame = frame.with_columns(metric=pl.lit(f"{name}.{part}" if part else name), reason=reason)
        if scores.stats is not None and not part:
            stats = np.asarray(scores.stats, dtype=float).reshape(len(rows), -1)
            frame = frame.with_columns(stats=pl.Series(stats).arr.to_list())
        frames.append(frame)
    return frames


def _extract(pattern: str, outputs: list[str]) -> list[str | None]:
    """From each output's last match: the first group that took part, or else all of it."""
    import regex

    compiled = regex.compile(pattern)
    found: list[str | None] = []
    for output in outputs:
        matches = list(compiled.finditer(output, timeout=PATTERN_SECONDS))
        last = next((match for match in reversed(matches) if match[0]), None)
        found.append(last and next((text for text in last.groups() if text is not None), last[0]))
    return found


def score(
    outputs: Iterable[Any],
    references: Iterable[Any] | None = None,
    metrics: Sequence[str | Mapping[str, Any]] | str = "exact_match",
    **columns: Iterable[Any],
) -> pl.DataFrame:
    """Score outputs without a project: a row for each, a column for each metric and part.

    A reference is one value or a list of accepted ones. Metrics are written as in a suite. Other
    columns that a metric needs go in as keywords. An output of None gets null scores.
    """
    if isinstance(outputs, str) or isinstance(references, str):
        raise InputError("outputs and references are lists, with an entry for each case")
    chosen = create_metrics([metrics] if isinstance(metrics, str) else metrics)
    answers = list(outputs)
    given = {name: list(values) for name, values in columns.items()}
    if references is not None:
        given["reference"] = list(references)
    for column, values in given.items():
        if len(values) != len(answers):
            raise InputError(f"got {len(answers)} outputs and {len(values)} values of {column}")
    nothing = [None] * len(answers)
    everything = Batch(
        outputs=[_text(answer) for answer in answers],
        references=[accepted(reference) for reference in given.get("reference", nothing)],
        case_ids=[str(row) for row in range(len(answers))],
        data=given.get("data", nothing),
        columns=given,
    )
    answered = [row for row, answer in enumerate(answers) if answer is not None]
    result: dict[str, Any] = {}
    for name, metric in chosen.items():
        if missing := [column for column in metric.columns() if column not in given]:
            raise InputError(f"{name} needs {' and '.join(missing)}")
        result[name] = np.full(len(answers), np.nan)
        for start in range(0, len(answered), BATCH):
            rows = answered[start : start + BATCH]
            for (part,), scored in evaluate(name, metric, everything.take(rows)).group_by(
                "metric", maintain_order=True
            ):
                column_values = result.setdefault(str(part), np.full(len(answers), np.nan))
                column_values[np.array(rows)[scored["row"].to_numpy()]] = scored["value"].to_numpy()
    return pl.DataFrame(result, nan_to_null=True)
