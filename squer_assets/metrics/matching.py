"""Metrics that ask whether the output is the right answer."""

from decimal import Context, Decimal, localcontext
from typing import Literal

import polars as pl
from pydantic import Field

from squer_assets.metrics.base import (
    Batch,
    Metric,
    PairMetric,
    Pattern,
    Scores,
    register_metric,
)
from squer_assets.metrics.ngrams import TokenPairs
from squer_assets.metrics.numbers import is_close, last_numbers
from squer_assets.metrics.patterns import paced, search
from squer_assets.metrics.text import Language, answer_tokens, squad_tokens


class Normalised(PairMetric):
    normalize: Literal["unicode", "squad", "none"] = "unicode"
    articles: Language = "en"
    fold_arabic: bool = False

    def tokens(self, texts: list[str]) -> pl.Series:
        if self.normalize == "unicode":
            return answer_tokens(texts, self.articles, self.fold_arabic)
        if self.normalize == "squad":
            return squad_tokens(texts)
        return pl.Series(texts, dtype=pl.String).str.extract_all(r"\S+")

    def canonical(self, texts: list[str]) -> pl.Series:
        if self.normalize == "none":
            return pl.Series(texts, dtype=pl.String).str.strip_chars()
        return " " + self.tokens(texts).list.join(" ") + " "


@register_metric
class ExactMatch(Normalised):
    """The output is the reference, apart from case, spacing, punctuation and articles."""

    name = "exact_match"

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        return Scores((self.canonical(outputs) == self.canonical(references)).to_numpy())


@register_metric
class TokenF1(Normalised):
    """The F-score of the tokens that the output shares with the reference."""

    name = "token_f1"

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        pairs = TokenPairs.of_words(self.tokens(outputs), self.tokens(references))
        values = pairs.ngram_f(1)
        values[pairs.lengths.sum(axis=0) == 0] = 1
        return Scores(values)


@register_metric
class Contains(Normalised):
    """The output holds the reference, or a fixed `text`, as whole tokens."""

    name = "contains"
    version = "2"

    text: str | None = Field(None, pattern=r"\S")

    def columns(self) -> tuple[str, ...]:
        return () if self.text else self.needs

    def compute(self, batch: Batch) -> Scores:
        if self.text:
            return self.compare(batch.outputs, [self.text] * len(batch))
        return super().compute(batch)

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        # "Shakespeare's play" holds both "Shakespeare's" and "Shakespeare".
        bare = (
            pl.Series(outputs, dtype=pl.String).str.replace_all(r"(\w)['’][sS]\b", "$1").to_list()
        )
        whole = self.canonical(outputs)
        forms = whole, whole if bare == outputs else self.canonical(bare)
        rows = zip(self.canonical(references), *forms, strict=True)
        return Scores([wanted in output or wanted in other for wanted, output, other in rows])


@register_metric
class Regex(Metric):
    """The `pattern` is found in the output."""

    name = "regex"
    bounds = (0.0, 1.0)
    needs = ()

    pattern: Pattern

    def compute(self, batch: Batch) -> list[bool]:
        return [bool(search(self.pattern, output)) for output in paced(batch.outputs)]


@register_metric
class NumericMatch(PairMetric):
    """The last number of the output equals the last number of the reference."""

    name = "numeric_match"

    tolerance: Decimal = Field(Decimal(0), ge=0)

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        values: list[float | None] = []
        reasons: list[str | None] = []
        with localcontext(
            Context(traps=[])
        ):  # a number too long for a difference is simply far off
            for got, wanted in zip(last_numbers(outputs), last_numbers(references), strict=True):
                if wanted is None:
                    values.append(None)
                    reasons.append("the reference holds no number")
                else:
                    values.append(got is not None and is_close(got, wanted, self.tolerance))
                    reasons.append("the output holds no number" if got is None else None)
        return Scores(values, reasons=reasons)
