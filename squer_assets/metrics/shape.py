"""Metrics of an output's form: its variety and its JSON."""

import json
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Metric, Scores, register_metric
from squer_assets.metrics.patterns import paced, time_schema_patterns
from squer_assets.metrics.tally import code, tally
from squer_assets.metrics.text import words
from squer_assets.stats.resampling import Floats
from squer_assets.yamlfile import YamlFile, path_from


@register_metric
class DistinctN(Metric):
    """The share of distinct n-grams among all the outputs' n-grams."""

    name = "distinct_n"
    bounds = (0.0, 1.0)
    needs = ()
    no_interval = "a resample repeats outputs, which lowers it"

    n: int = Field(2, ge=1)

    def compute(self, batch: Batch) -> Scores:
        grams = [
            [
                code(" ".join(gram))
                for gram in zip(*(tokens[i:] for i in range(self.n)), strict=False)
            ]
            for tokens in words(batch.outputs).to_list()
        ]
        return Scores([len(set(own)) / max(len(own), 1) for own in grams], stats=grams)

    def matrix(self, stats: pl.Series) -> Any:
        return tally(stats).tocsc()

    def aggregate(self, stats: Any, weights: Floats) -> Floats:
        """An answer has a bit for each row of weights; an n-gram, the OR of its answers'."""
        starts, distinct = stats.indptr[:-1][np.diff(stats.indptr) > 0], np.zeros(len(weights))
        for first in range(0, len(weights) * bool(stats.nnz), 32):
            rows = weights[first : first + 32] > 0
            bits = (2.0 ** np.arange(len(rows)) @ rows).astype(np.uint32)
            seen = np.bitwise_or.reduceat(bits[stats.indices], starts)
            for row in range(len(rows)):
                distinct[first + row] = np.count_nonzero(seen & np.uint32(1 << row))
        return np.asarray(distinct / np.maximum((weights > 0) @ stats.sum(axis=1), 1))


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


@register_metric
class JsonValid(Metric):
    """The output is JSON, and fits the `schema` if there is one."""

    name = "json_valid"
    bounds = (0.0, 1.0)
    needs = ()

    schema_: dict[str, Any] | str | None = Field(None, alias="schema")

    @cached_property
    def validator(self) -> Any:
        from jsonschema import SchemaError, validators
        from referencing import Registry

        schema = self.schema_ or {}
        if isinstance(schema, str):
            schema = YamlFile(path_from(self._corpus.root, schema)).data
        kind = validators.validator_for(schema)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise InputError(f"not a valid JSON schema: {error.message}") from None
        time_schema_patterns()
        return kind(schema, registry=Registry())  # so that no $ref is fetched

    def state(self) -> dict[str, Any]:
        return {"schema": self.validator.schema} if self.schema_ else {}

    def compute(self, batch: Batch) -> Scores:
        faults = [self._fault(output) for output in paced(batch.outputs)]
        return Scores([fault is None for fault in faults], reasons=faults)

    def _fault(self, output: str) -> str | None:
        try:
            value = json.loads(output, parse_constant=_not_json)
        except (ValueError, RecursionError) as broken:
            return f"not JSON: {broken}"
        try:
            error = next(self.validator.iter_errors(value), None) if self.schema_ else None
        except RecursionError:
            return "nested too deeply to check"
        return f"{error.json_path}: {error.message[:200]}" if error else None
