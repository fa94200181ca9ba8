"""Metrics of an output's form: its variety, its JSON, and the choice that it names."""

import json
import re
import string
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Corpus, Metric, Scores, register_metric
from squer_assets.metrics.patterns import paced, time_schema_patterns
from squer_assets.metrics.scoring import accepted
from squer_assets.metrics.tally import code, tally
from squer_assets.metrics.text import answer_tokens, words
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


_OPEN = r"""[*(\[]*(?:["'“‘`$](?=\w[^\w\s]))?"""  # a quote, unless it opens "A cat"
_CLOSE = r"""[*)\]"'”’`$]*"""
_ANOTHER = (  # as in "B or C" and "B, C", but not "B, C is wrong"
    rf"{_CLOSE}\s*(?:(?:(?:,\s*)?or|and|/)\s*{_OPEN}[A-Z]\b"
    rf"|,\s*{_OPEN}[A-Z]\b(?!{_CLOSE} (?!(?:and|or|are|is also)\b)[a-z]))"
)
# From the surest sign of a choice to the weakest. Of several matches, the last counts.
_SIGNS = [
    re.compile(pattern)
    for pattern in (
        r"^\W*([A-Za-z])\W*$",
        r"\\boxed\{\W*(?:text\w*\{)?\(?([A-Z])\b",
        r"(?:(?i:answer|choice|option)\s+(?:is|would be)|(?i:answer)\"?|答案是?)[\s:：*]*"
        rf"(?i:option\s+)?{_OPEN}(?!I )([A-Z]|[a-z](?=[).\]*\"”]|$))(?!['’]?\w)(?!{_ANOTHER})",
        r"^[\s*(]*([A-Z])[).:](?=[\s*]|$)(?![\s\S]*[\n,;][\s*(]*[A-Z][).:]\s)",
    )
]
_ALONE = re.compile(
    r"(?<![\w'’])(?<!not )(?![AI] (?!is\b|or\b|and\b)[a-z])(?!\w\.\w)([A-Z])(?![\w'’])"
)


@register_metric
class MultipleChoice(Metric):
    """The output picks the right choice, by its letter or its text."""

    name = "multiple_choice"
    version = "2"
    bounds = (0.0, 1.0)

    choices: str | None = None  # the column; by default `choices`, if there is one
    first_index: int | None = None  # where references number the choices: 0 or 1

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        self.choices = self.choices or ("choices" if "choices" in corpus.names else None)

    def columns(self) -> tuple[str, ...]:
        return (*self.needs, self.choices) if self.choices else self.needs

    def compute(self, batch: Batch) -> Scores:
        listed = batch.columns[self.choices] if self.choices else [[]] * len(batch)
        options = [_options(value) for value in listed]
        texts = [*batch.outputs, *(text for own in (*options, *batch.references) for text in own)]
        canonical = " " + answer_tokens(texts, "en", fold_arabic=False).list.join(" ") + " "
        plain = dict(zip(texts, canonical, strict=True))
        values: list[bool | None] = []
        reasons: list[str | None] = []
        for output, references, own in zip(batch.outputs, batch.references, options, strict=True):
            letters = dict(zip(string.ascii_uppercase, (plain[text] for text in own), strict=False))
            right = {self._letter(text, plain[text], letters) for text in references} - {None}
            picked = _pick(output, plain[output], letters)
            values.append(picked in right if right else None)
            reasons.append(
                "the reference names no choice; if it is a number, set `first_index`"
                if not right
                else f"it picked {picked or 'no single choice'}"
            )
        return Scores(values, reasons=reasons)

    def _letter(self, reference: str, plain: str, letters: dict[str, str]) -> str | None:
        if self.first_index is not None and reference.strip().isdecimal():
            return chr(ord("A") + min(int(reference), 99) - self.first_index)
        if (bare := _SIGNS[0].match(reference)) and (not letters or bare[1].upper() in letters):
            return bare[1].upper()
        return next((letter for letter, text in letters.items() if text == plain), None)


def _options(value: Any) -> list[str]:
    if isinstance(value, dict):  # {"A": …, "B": …}, or {"text": […], "label": […]}
        value = value.get("text", [value[key] for key in sorted(value)])
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.startswith("[") else re.split(r"\n", value)
        except ValueError:
            value = value.strip("[]").split(",")
        value = value[0].split(",") if len(value) == 1 else value
    return [next(iter(accepted([option])), "") for option in value]


def _pick(output: str, plain: str, letters: dict[str, str]) -> str | None:
    valid = letters or string.ascii_uppercase
    for sign in _SIGNS:
        if found := [letter.upper() for letter in sign.findall(output) if letter.upper() in valid]:
            return str(found[-1])
    for named in (
        {letter for letter, text in letters.items() if text == plain},
        {letter for letter in _ALONE.findall(output) if letter in valid},
        {letter for letter, text in letters.items() if text in plain},
    ):
        if named:
            return named.pop() if len(named) == 1 else None
    return None
