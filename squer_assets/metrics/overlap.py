"""Metrics that measure how close the output's wording is to the reference's."""

import unicodedata
from collections.abc import Mapping
from itertools import islice
from typing import ClassVar

import numpy as np
import polars as pl

from squer_assets.metrics.base import Direction, PairMetric, Scores, register_metric
from squer_assets.metrics.ngrams import TokenPairs, summary_f
from squer_assets.metrics.text import porter_stem, words


@register_metric
class Rouge(PairMetric):
    """The mean of the ROUGE-1, ROUGE-2 and ROUGE-L F-scores, which are its parts."""

    name = "rouge"

    stem: bool = False
    lsum: bool = False

    def tokens(self, texts: list[str]) -> pl.Series:
        tokens = words(texts)
        if not self.stem:
            return tokens
        long = [word for word in tokens.explode(empty_as_null=False).unique() if len(word) > 3]
        return tokens.list.eval(pl.element().replace(long, [porter_stem(word) for word in long]))

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        pairs = TokenPairs.of_words(self.tokens(outputs), self.tokens(references))
        parts = {
            "rouge1": pairs.ngram_f(1),
            "rouge2": pairs.ngram_f(2),
            "rougeL": pairs.subsequence_f(),
        }
        mean = np.mean(list(parts.values()), axis=0)
        if self.lsum:
            summaries = map(summary_f, self._by_line(outputs), self._by_line(references))
            parts["rougeLsum"] = np.fromiter(summaries, float)
        return Scores(mean, parts)

    def _by_line(self, texts: list[str]) -> list[list[list[str]]]:
        lines = [text.split("\n") for text in texts]
        tokens = iter(self.tokens([line for text in lines for line in text]).to_list())
        return [list(islice(tokens, len(text))) for text in lines]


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
