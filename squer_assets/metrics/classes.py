"""F-scores over many classes: one label a case, several, or labels in a hierarchy."""

from collections import Counter
from typing import Any, Literal

import numpy as np
import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.metrics.base import Batch, Corpus, Metric, Scores, register_metric
from squer_assets.metrics.predictions import label_of, number_of
from squer_assets.metrics.ranking import parsed_list
from squer_assets.metrics.scoring import accepted, value_text
from squer_assets.metrics.tally import code, tally
from squer_assets.stats.resampling import Floats
from squer_assets.typed import typed_list

Sets = list[set[str]]


def overlap_f(said: Sets, true: Sets) -> list[float]:
    """Two empty sets agree."""
    return [
        2 * len(a & b) / (len(a) + len(b)) if a or b else 1.0
        for a, b in zip(said, true, strict=True)
    ]


class ByClass(Metric):
    """The mean of each class's F1, with the table of the classes."""

    bounds = (0.0, 1.0)
    whole_set = True

    def by_class(self, said: Sets, true: Sets) -> Scores:
        # For each answer: its hits (0), false alarms (1) and misses (2).
        events = [
            [
                (label, kind)
                for kind, group in enumerate([a & b, a - b, b - a])
                for label in sorted(group)
            ]
            for a, b in zip(said, true, strict=True)
        ]
        counts = Counter(event for own in events for event in own)
        codes = {label: code(label) for label, _ in counts}
        table = []
        for label in sorted(codes):
            hits, false, missed = (counts[label, kind] for kind in range(3))
            table.append(
                {
                    "class": label,
                    "precision": hits / (hits + false) if hits + false else None,
                    "recall": hits / (hits + missed) if hits + missed else None,
                    "f1": 2 * hits / (2 * hits + false + missed),
                    "support": hits + missed,
                }
            )
        stats = [[codes[label] * 3 + kind for label, kind in own] for own in events]
        return Scores(overlap_f(said, true), stats=stats, tables={"classes": table})

    def matrix(self, stats: pl.Series) -> Any:
        return tally(stats, kinds=3)

    def aggregate(self, stats: Any, weights: Floats) -> Floats:
        counts = (weights @ stats).reshape(len(weights), -1, 3)
        sizes = counts @ [2, 1, 1]
        f1 = 2 * counts[..., 0] / np.where(sizes > 0, sizes, 1)
        return np.asarray(f1.sum(axis=1) / (sizes > 0).sum(axis=1))


@register_metric
class MacroF1(ByClass):
    """The mean of the classes' F1. An output that is no case's label is a miss, and no class."""

    name = "macro_f1"
    version = "2"

    labels: list[Any] | None = None  # the default is the references'

    def compute(self, batch: Batch) -> Scores:
        given = self.labels or self._corpus.values("reference")
        known = {label_of(text) for value in given for text in accepted(value)}
        said = [{label_of(output)} & known for output in batch.outputs]
        true = [
            own & set(map(label_of, labels)) or {label_of(labels[0])} & known
            for own, labels in zip(said, batch.references, strict=True)
        ]
        return self.by_class(said, true)


@register_metric
class MultilabelF1(ByClass):
    """The F1 of sets of labels: the mean over cases, or `by: label` over labels."""

    name = "multilabel_f1"
    version = "2"

    by: Literal["sample", "label"] = "sample"
    threshold: float | dict[str, float] = 0.5  # for outputs that map labels to scores

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        if "reference" not in corpus.names:
            corpus.values("reference")

    def columns(self) -> tuple[str, ...]:
        return ()  # a case without labels is a case: every label said of it is a false alarm

    def is_mean(self, *, has_stats: bool) -> bool:
        return self.by == "sample"

    def compute(self, batch: Batch) -> Scores:
        said = [
            self._labels(parsed_list(output, r"[,;|\n]"), self.threshold)
            for output in batch.outputs
        ]
        true = [
            self._labels(parsed_list(labels[0], r"[,;|\n]") if len(labels) == 1 else labels, 0.5)
            for labels in batch.references
        ]
        return self.by_class(said, true)

    @staticmethod
    def _labels(given: Any, threshold: float | dict[str, float]) -> set[str]:
        if isinstance(given, dict) and isinstance(given.get("labels"), list):
            given = given["labels"]
        if isinstance(given, dict) and not any(isinstance(v, int | float) for v in given.values()):
            given = next((value for value in given.values() if isinstance(value, list)), given)
        if not isinstance(given, dict):
            return {label_of(value_text(label)) for label in given}
        cuts = threshold if isinstance(threshold, dict) else dict.fromkeys(given, threshold)
        if stray := set(given) - set(cuts):
            raise InputError(f"`threshold` has an {unknown('label', min(stray), cuts)}")
        scores = {label: number_of(label_of(value_text(value))) for label, value in given.items()}
        return {label_of(label) for label, score in scores.items() if score >= cuts[label]}


@register_metric
class HierarchicalF1(Metric):
    """The F1 of labels together with their ancestors, so a near miss earns part of the credit."""

    name = "hierarchical_f1"
    version = "2"
    bounds = (0.0, 1.0)

    separator: str = "/"  # of a label's levels, as in billing/refund
    parents: dict[str, str] | None = None  # or each label's parent

    def lineage(self, labels: list[str]) -> set[str]:
        nodes = set()
        parents = {
            label_of(child): label_of(parent) for child, parent in (self.parents or {}).items()
        }
        for label in map(label_of, labels):
            if self.parents is None:
                levels = [level.strip() for level in label.split(self.separator) if level.strip()]
                nodes |= {"/".join(levels[: depth + 1]) for depth in range(len(levels))}
            while self.parents is not None and label and label not in nodes:
                nodes.add(label)
                label = parents.get(label, "")
        return nodes

    def compute(self, batch: Batch) -> Scores:
        said = [self.lineage(accepted(parsed_list(output, r"\n"))) for output in batch.outputs]
        true = [
            self.lineage([label for text in own for label in accepted(typed_list(text))])
            for own in batch.references
        ]
        stats = [(2 * len(a & b), len(a) + len(b)) for a, b in zip(said, true, strict=True)]
        return Scores(overlap_f(said, true), stats=np.array(stats))

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        shared, sizes = (weights @ stats).T
        return np.asarray(shared / sizes)
