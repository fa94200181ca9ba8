"""Metrics that ask whether the output is the right answer."""

import re
from decimal import Context, Decimal, localcontext
from typing import Literal

import polars as pl
from pydantic import Field

from squer_assets.metrics.base import (
    PATTERN_SECONDS,
    Batch,
    Metric,
    PairMetric,
    Pattern,
    Scores,
    register_metric,
)
from squer_assets.metrics.ngrams import TokenPairs
from squer_assets.metrics.text import Language, answer_tokens, fold, squad_tokens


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
        pairs = TokenPairs(self.tokens(outputs), self.tokens(references))
        values = pairs.ngram_f(1)
        values[pairs.lengths.sum(axis=0) == 0] = 1
        return Scores(values)


@register_metric
class Contains(Normalised):
    """The output holds the reference, or a fixed `text`, as whole tokens."""

    name = "contains"

    text: str | None = Field(None, pattern=r"\S")

    def columns(self) -> tuple[str, ...]:
        return () if self.text else self.needs

    def compute(self, batch: Batch) -> Scores:
        if self.text:
            return self.compare(batch.outputs, [self.text] * len(batch))
        return super().compute(batch)

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        pairs = zip(self.canonical(outputs), self.canonical(references), strict=True)
        return Scores([wanted in output for output, wanted in pairs])


@register_metric
class Regex(Metric):
    """The `pattern` is found in the output."""

    name = "regex"
    bounds = (0.0, 1.0)
    needs = ()

    pattern: Pattern

    def compute(self, batch: Batch) -> list[bool]:
        import regex

        search = regex.compile(self.pattern).search
        return [bool(search(output, timeout=PATTERN_SECONDS)) for output in batch.outputs]


# The character before a minus is matched too, because "5-3" and "B-52" hold no negative number.
_NUMBER = (
    r"(?:(?:^|[^0-9a-z)-])-\p{Sc}?)?"
    r"(?:[0-9]+(?:[.,][0-9]+)*|\B\.[0-9]+)(?:e[-+]?[0-9]{1,3}\b|/[1-9][0-9]*\b)?"
)
_PARTS = re.compile(r"(.?-\D??)?([\d.,]+)(e.+)?(?:/(.+))?", re.DOTALL)


def last_numbers(texts: list[str]) -> list[Decimal | None]:
    spaced = r"([0-9])(?:[\u00a0\u202f\u2009']|\{,\}|\\,)([0-9]{3})"  # 1 250, 1'250, 1{,}250
    plain = pl.Series(texts, dtype=pl.String)
    for _ in range(2):  # twice, since neighbouring groups overlap
        plain = plain.str.replace_all(spaced, "${1},${2}")
    plain = plain.str.replace_all(r"\\d?frac\{([0-9]+)\}\{([0-9]+)\}", "${1}/${2}")
    found = fold(plain.to_list()).str.replace_all(r"\.{2,}", " ").str.extract_all(_NUMBER)
    return [text and _parse(text) for text in found.list.last()]


def _parse(text: str) -> Decimal:
    match = _PARTS.fullmatch(text)
    assert match, text
    minus, digits, exponent, divisor = match.groups()
    if re.fullmatch(r"([1-9]\d{0,2}(,\d\d\d?)*,\d{3}|\d*)(\.\d+)?", digits):  # 1,250.5
        digits = digits.replace(",", "")
    elif re.fullmatch(r"\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?", digits):  # 2,5 and 1.250,5
        digits = digits.replace(".", "").replace(",", ".")
    else:  # a list such as 1,2,3 or a version such as 1.2.3
        minus, digits = None, re.split(r"[.,]", digits)[-1]
    value = Decimal(f"{'-' if minus else ''}{digits}{exponent or ''}")
    return value / Decimal(divisor) if divisor else value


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
                    values.append(got is not None and abs(got - wanted) <= self.tolerance)
                    reasons.append("the output holds no number" if got is None else None)
        return Scores(values, reasons=reasons)
