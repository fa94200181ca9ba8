"""Ranking metrics, as trec_eval defines them. A repeated item earns nothing the second time."""

import json
import math
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Corpus, Metric, Scores, register_metric
from squer_assets.typed import typed_value

_ID_KEYS = ("id", "chunk_id", "doc_id", "document_id")
_LISTED = re.compile(r"^[ \t]*(?:\d+[.)]|[-*•]) +(.*)", re.MULTILINE)
_LEAD_IN = re.compile(r"\A[^\[{\n]*:[ *]*\n")  # as in "Here is the ranking:"


def parsed_list(value: Any, separators: str = r"[,;\n]") -> Any:
    """A cell or an output as the list or object that it holds: JSON, or separated items."""
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple | dict) else [value]
    if fenced := re.findall(r"^ *```[^\n`]*\n(.*?)```", value, re.DOTALL | re.MULTILINE):
        value = fenced[-1]
    value = _LEAD_IN.sub("", value).strip()
    is_listed = _LISTED.match(value)  # and then what follows the list is talk
    value = "\n".join(_LISTED.findall(value)) if is_listed else _LISTED.sub(r"\1", value)
    if value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    items = (item.strip().strip("'\"") for item in re.split(separators, value.strip().strip("[]")))
    return [item for item in items if item]


def _ids(chunk: dict[str, Any], column: str) -> dict[str, Any]:
    """By key, what may be its id. The gold's column, such as `doc_ids`, chooses among several."""
    if chunk.get("id") is not None:
        return {"id": chunk["id"]}
    places = [place for place in (chunk.get("metadata"), chunk) if isinstance(place, dict)]
    ids = {key: at[key] for at in places for key in _ID_KEYS if at.get(key) is not None}
    return {key: ids[key] for key in ids if key != "id" and key in column.lower()} or ids


def _id(item: Any, column: str) -> str | None:
    if isinstance(item, dict):
        ids = {_id(value, column) for value in _ids(item, column).values()}
        return ids.pop() if len(ids) == 1 else None
    return str(int(item) if isinstance(item, float) and item.is_integer() else item)


def _no_id(chunk: Any, column: str) -> str:
    keys = _ids(chunk, column) if isinstance(chunk, dict) else {}
    return "a chunk has no `id`" + f", and either {' or '.join(keys)} could be it" * bool(keys)


def _retrieved(data: Any) -> list[Any] | None:
    if not (isinstance(data, dict) and "contexts" in data):
        return None
    chunks = typed_value(data["contexts"]) or []  # a log's column may be text
    return list(chunks) if isinstance(chunks, list | tuple | dict) else [chunks]


def _ranked(output: str, data: Any) -> Any:
    """Items in order, from the output or from the `contexts` that came with it."""
    if (chunks := _retrieved(data)) is not None:
        return chunks
    items = parsed_list(output)
    if isinstance(items, dict):  # {"ids": [...]}; or id: score, where ties go as in trec_eval
        scored = [(score, id_) for id_, score in items.items() if isinstance(score, int | float)]
        lists = (value for value in items.values() if isinstance(value, list))
        items = next(lists, [id_ for _, id_ in sorted(scored, reverse=True)])
    return items


class Ranking(Metric):
    """The reference lists the relevant ids, or maps ids to grades."""

    version = "2"
    bounds = (0.0, 1.0)

    k: int | None = Field(None, ge=1)
    gold: str = "reference"  # the column; for RAG, the one with the gold chunks' ids

    def columns(self) -> tuple[str, ...]:
        return (self.gold,)

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        for cell in corpus.filled(self.gold):
            if "{" in str(cell):
                self._grades(cell)

    def _grades(self, cell: Any) -> dict[Any, Any]:
        # Only where it holds an object: to Python, the ids in [1_2, 3_4] are 12 and 34.
        given = parsed_list(typed_value(cell) if isinstance(cell, str) and "{" in cell else cell)
        if isinstance(given, dict):
            return given
        ids = [_id(item, self.gold) for item in given]
        if None in ids:
            fault = _no_id(given[ids.index(None)], self.gold)
            raise InputError(f"{self.gold} holds {str(cell)[:60]}, where {fault}")
        return dict.fromkeys(ids, 1)

    @cached_property
    def _gold_ids(self) -> set[str]:
        return {str(id_) for cell in self._corpus.filled(self.gold) for id_ in self._grades(cell)}

    def unreadable(self, batch: Batch) -> dict[int, str]:
        faults, retrieved = {}, [_retrieved(data) or [] for data in batch.data]
        texts = {chunk for own in retrieved for chunk in own if isinstance(chunk, str)}
        are_passages = any(" " in text for text in texts) and not texts & self._gold_ids
        for row, own in enumerate(retrieved):
            for chunk in own[: self.k]:
                if (are_passages and isinstance(chunk, str)) or _id(chunk, self.gold) is None:
                    faults[row] = _no_id(chunk, self.gold)
        return faults

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        raise NotImplementedError

    def compute(self, batch: Batch) -> Scores:
        values: list[float | None] = []
        for output, data, reference in zip(
            batch.outputs, batch.data, batch.columns[self.gold], strict=True
        ):
            grades = self._grades(reference)
            left = {str(id_): float(g) for id_, g in grades.items() if g and float(g) > 0}
            ideal = sorted(left.values(), reverse=True)
            ids = (_id(item, self.gold) or "" for item in _ranked(output, data)[: self.k])
            gains = [left.pop(id_ if id_ in grades else id_.strip("*`[]."), 0.0) for id_ in ids]
            values.append(self.measure(gains, ideal) if ideal else None)
        return Scores(
            values, reasons=["nothing is relevant" if v is None else None for v in values]
        )


@register_metric
class Ndcg(Ranking):
    """Normalised discounted cumulative gain, with the grade as the gain."""

    name = "ndcg"

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        found, best = (
            sum(gain / math.log2(rank + 2) for rank, gain in enumerate(order) if gain)
            for order in (gains, ideal[: self.k])
        )
        return found / best


@register_metric
class RecallAtK(Ranking):
    """The share of the relevant items that are among the first k."""

    name = "recall_at_k"

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return sum(map(bool, gains)) / len(ideal)


@register_metric
class PrecisionAtK(Ranking):
    """The share of the first k places that hold a relevant item."""

    name = "precision_at_k"

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return sum(map(bool, gains)) / (self.k or len(gains) or 1)


@register_metric
class Mrr(Ranking):
    """One over the rank of the first relevant item."""

    name = "mrr"

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0)


@register_metric
class Map(Ranking):
    """Average precision; its mean is MAP."""

    name = "map"

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
        return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / len(ideal)
