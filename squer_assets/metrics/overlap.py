"""Metrics that measure how close the output's wording is to the reference's."""

import unicodedata
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from squer_assets.metrics.base import Direction, PairMetric, Scores, register_metric
from squer_assets.metrics.ngrams import TokenPairs
from squer_assets.metrics.text import words


@register_metric
class Rouge(PairMetric):
    """The mean of the ROUGE-1, ROUGE-2 and ROUGE-L F-scores, which are its parts."""

    name = "rouge"

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        pairs = TokenPairs(words(outputs), words(references))
        parts = {
            "rouge1": pairs.ngram_f(1),
            "rouge2": pairs.ngram_f(2),
            "rougeL": pairs.subsequence_f(),
        }
        return Scores(np.mean(list(parts.values()), axis=0), parts)


@register_metric
class EffortToFix(PairMetric):
    """The share of characters to edit to reach the reference (normalised Levenshtein distance)."""

    name = "effort_to_fix"
    direction = "lower"
    part_directions: ClassVar[Mapping[str, Direction]] = {"similarity": "higher"}

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import cpdist

        distance = cpdist(
            [unicodedata.normalize("NFC", text) for text in outputs],
            [unicodedata.normalize("NFC", text) for text in references],
            scorer=Levenshtein.normalized_distance,
            dtype=np.float64,
            workers=-1,
        )
        return Scores(distance, {"similarity": 1 - distance})
