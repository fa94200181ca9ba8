"""Ranking metrics, as trec_eval defines them. A repeated item earns nothing the second time."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from pydantic import Field

from squer_assets.metrics.base import Batch, Metric, Scores, register_metric


def parsed_list(value: Any, separators: str = r"[,;\n]") -> Any:
    """A cell or an output as the list or object that it holds: JSON, or separated items."""
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple | dict) else [value]
    if fenced := re.findall(r"^ *```[^\n`]*\n(.*?)```", value, re.DOTALL | re.MULTILINE):
        value = fenced[-1]
    if value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    items = (item.strip().strip("'\"") for item in re.split(separators, value.strip().strip("[]")))
    return [item for item in items if item]


def _id(item: Any) -> str:
    item = item.get("id") if isinstance(item, dict) else item
    return str(int(item) if isinstance(item, float) and item.is_integer() else item)


def ranked_ids(output: str, data: Any) -> list[str]:
    """Ids in order, from the output or from the `contexts` that came with it."""
    if isinstance(data, dict) and "contexts" in data:
        return list(map(_id, data["contexts"] or []))
    items = parsed_list(re.sub(r"(?m)^\s*(\d+[.)]|[-*•]) +", "", output))
    if isinstance(items, dict):  # {"ids": [...]}; or id: score, where ties go as in trec_eval
        scored = [(score, id_) for id_, score in items.items() if isinstance(score, int | float)]
        lists = (value for value in items.values() if isinstance(value, list))
        items = next(lists, [id_ for _, id_ in sorted(scored, reverse=True)])
    return list(map(_id, items))


class Ranking(Metric):
    """The reference lists the relevant ids, or maps ids to grades."""

    version = "2"
    bounds = (0.0, 1.0)

    k: int | None = Field(None, ge=1)
    gold: str = "reference"  # the column; for RAG, the one with the gold chunks' ids

    def columns(self) -> tuple[str, ...]:
        return (self.gold,)

    def measure(self, gains: list[float], ideal: list[float]) -> float:
        raise NotImplementedError

    def compute(self, batch: Batch) -> Scores:
        values: list[float | None] = []
        for output, data, reference in zip(
            batch.outputs, batch.data, batch.columns[self.gold], strict=True
        ):
            given = parsed_list(reference)
            grades = given if isinstance(given, dict) else dict.fromkeys(map(_id, given), 1)
            left = {str(id_): float(g) for id_, g in grades.items() if g and float(g) > 0}
            ideal = sorted(left.values(), reverse=True)
            gains = [left.pop(id_, 0.0) for id_ in ranked_ids(output, data)[: self.k]]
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
