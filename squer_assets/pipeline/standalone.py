"""`squer_assets.score`: the registry's metrics without a project."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.garbage import rare_collections
from squer_assets.metrics.base import Batch, Corpus, Judge, Metric
from squer_assets.metrics.rubric import Pairwise
from squer_assets.metrics.scoring import BATCH, accepted, create_metrics, evaluate, value_text
from squer_assets.metrics.totals import Scored


@rare_collections()
def score(
    outputs: Iterable[Any],
    references: Iterable[Any] | None = None,
    metrics: Sequence[str | Mapping[str, Any]] | str = "exact_match",
    *,
    total: bool = False,
    **columns: Iterable[Any],
) -> pl.DataFrame:
    """Score outputs: a row for each, and a column for each metric and part.

    A reference is one value or a list of accepted ones. Metrics are written as in a suite. Other
    columns that a metric needs go in as keywords, and so do `data` and, to mark the samples of one
    case, `id`. An output of None gets null scores.

    With `total`, the one row holds each metric's value on the whole set. For a metric such as BLEU
    or ROC-AUC, that is not the mean of its column.
    """
    if isinstance(outputs, str) or isinstance(references, str):
        raise InputError("outputs and references are lists, with an entry for each case")
    chosen = create_metrics([metrics] if isinstance(metrics, str) else metrics)
    answers = _listed(outputs)
    given = {name: _listed(values) for name, values in columns.items()}
    if references is not None:
        given["reference"] = _listed(references)
    for column, values in given.items():
        if len(values) != len(answers):
            raise InputError(f"got {len(answers)} outputs and {len(values)} values of {column}")

    def values_of(name: str) -> list[Any]:
        if name not in given:
            raise InputError(f"a metric needs a column: {unknown('keyword', name, given)}")
        return given[name]

    nothing = [None] * len(answers)
    everything = Batch(
        outputs=[value_text(answer) for answer in answers],
        references=[accepted(reference) for reference in given.get("reference", nothing)],
        case_ids=list(map(str, given.get("id", range(len(answers))))),
        data=given.get("data", nothing),
        columns=given,
    )
    answered = [row for row, answer in enumerate(answers) if answer is not None]
    result: dict[str, Any] = {}
    for name, metric in chosen.items():
        metric.bind(Corpus(Path.cwd(), given, values_of, _judge))
        if missing := [column for column in metric.columns() if column not in given]:
            raise InputError(f"{name} needs {' and '.join(missing)}")
        metric.check()
        if isinstance(metric, Pairwise) and "opponent" not in given:
            raise InputError(f"{name} needs the other model's outputs, as `opponent`")
        result[name] = np.full(1 if total else len(answers), np.nan)
        for part, scores in _scores(name, metric, everything, answered, at_once="id" in given):
            if total:
                result[part] = [Scored.of(metric, scores, is_part=part != name).total()]
            else:
                result[part] = np.full(len(answers), np.nan)
                result[part][scores["row"].to_numpy()] = scores["value"].to_numpy()
    return pl.DataFrame(result).fill_nan(None)


def _judge(name: str | None) -> Judge:
    """A model of the current folder's project, or an inline one. Its replies go to the lake."""
    from squer_assets.lake.store import Lake
    from squer_assets.pipeline.judging import ModelJudge
    from squer_assets.project.models import Models

    if not name:
        raise InputError("name the model that judges, as in {judge: openai:gpt-5.5}")
    return ModelJudge(name, Models(Path.cwd()).get(name).provider, Lake(Path.cwd()))


def _listed(values: Any) -> list[Any]:
    for method in ("to_list", "tolist"):  # Polars, pandas and NumPy
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)


def _scores(
    name: str, metric: Metric, everything: Batch, answered: list[int], *, at_once: bool
) -> list[tuple[str, pl.DataFrame]]:
    size = max(len(answered), 1) if at_once or metric.whole_set else BATCH
    frames = []
    for start in range(0, len(answered), size):
        rows = answered[start : start + size]
        frame, _ = evaluate(name, metric, everything.take(rows))
        if "is_error" in frame.columns and frame["is_error"].any():
            failed = frame.filter("is_error", metric=name)
            warnings.warn(
                f"{name} is null for {len(failed)} answers: {failed['reason'][0]}", stacklevel=3
            )
        frames.append(frame.with_columns(row=pl.Series(rows).gather(frame["row"])))
    parts = pl.concat(frames, how="diagonal").partition_by("metric", as_dict=True) if frames else {}
    return [(str(part), scores.drop_nulls("value")) for (part,), scores in parts.items()]
