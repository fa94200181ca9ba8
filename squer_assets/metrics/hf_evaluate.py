"""Any module of Hugging Face's `evaluate`, by name or path."""

import inspect
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import InputError, require_extra, unknown
from squer_assets.hashing import file_digest
from squer_assets.metrics.base import Batch, Direction, Metric, Scores, register_metric
from squer_assets.stats.resampling import Floats


@register_metric
class HfEvaluate(Metric):
    """A Hugging Face `evaluate` module. Its total is the module's own, on the whole slice."""

    name = "hf_evaluate"
    extra = "evaluate"
    whole_set = True
    has_test = False
    no_interval = "the module's total is not a mean, and would be computed again for each resample"

    module: str
    config: str | None = None
    result: str | None = None  # the one to keep, if there are several
    params: dict[str, Any] = Field(default_factory=dict)
    better: Direction = "higher"

    def direction_of(self, part: str) -> Direction:
        return self.better

    @cached_property
    def loaded(self) -> Any:
        require_extra("evaluate", "evaluate")
        os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        import evaluate

        path = self._corpus.root / self.module
        try:
            return evaluate.load(str(path) if path.exists() else self.module, self.config)
        except Exception as error:
            raise InputError(f"cannot load the evaluate module {self.module}: {error}") from None

    @cached_property
    def forms(self) -> list[Any]:
        features = self.loaded.features
        return features if isinstance(features, list) else [features]

    def state(self) -> dict[str, Any]:
        return {"source": file_digest(Path(inspect.getfile(type(self.loaded))))}

    def columns(self) -> tuple[str, ...]:
        """Its first input gets the output, `references` the reference, and others their columns."""
        names = [name for name in self.forms[0] if name != self._output_name]
        return tuple("reference" if name == "references" else name for name in names)

    @property
    def _output_name(self) -> str:
        return "predictions" if "predictions" in self.forms[0] else str(next(iter(self.forms[0])))

    def is_mean(self, *, has_stats: bool) -> bool:
        return not has_stats

    def compute(self, batch: Batch) -> Scores:
        # Prefer the form that takes a list of references, where it has one.
        form = max(self.forms, key=lambda form: hasattr(form.get("references"), "feature"))
        given = {**batch.columns, "references": batch.references, self._output_name: batch.outputs}
        rows = [
            {name: _cast(given[name][row], form[name]) for name in form}
            for row in range(len(batch))
        ]
        whole = self._result(rows)
        if np.shape(whole) == (len(rows),):
            return Scores(whole)
        values = [self._alone(row) for row in rows]
        if np.isclose(np.mean(values), whole):
            return Scores(values)
        # A slice's total needs the inputs again, so they are the statistics, as bytes.
        return Scores(np.nan_to_num(values), stats=[json.dumps(row).encode() for row in rows])

    def matrix(self, stats: pl.Series) -> Any:
        return np.array([json.loads(bytes(row)) for row in stats.cast(pl.List(pl.UInt8)).to_list()])

    def aggregate(self, stats: Any, weights: Floats) -> Floats:
        return np.array([self._result(stats[row > 0].tolist()) for row in weights], dtype=float)

    def _alone(self, row: dict[str, Any]) -> float:
        try:
            return float(np.mean(self._result([row])))
        except (ValueError, ZeroDivisionError):  # a correlation, say, has no value on one case
            return np.nan

    def _result(self, rows: list[dict[str, Any]]) -> Any:
        """The public `compute` would write each call's inputs to disk."""
        inputs = {name: [row[name] for row in rows] for name in rows[0]}
        results = self.loaded._compute(**inputs, **self.params)
        key = self.result or (next(iter(results)) if len(results) == 1 else self.loaded.name)
        if key not in results:
            raise InputError(
                f"{self.module} gives several results: {unknown('result', key, results)}"
            )
        return results[key]


def _cast(value: Any, feature: Any) -> Any:
    """A value in the type that the module declares for it."""
    if hasattr(feature, "feature"):
        items = json.loads(value) if isinstance(value, str) else value
        return [_cast(item, feature.feature) for item in items]
    if isinstance(value, list):
        value = value[0]
    if getattr(feature, "dtype", None) in ("string", "large_string") or not isinstance(value, str):
        return value
    return json.loads(value)
