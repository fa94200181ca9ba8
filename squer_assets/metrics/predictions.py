"""Read a classifier's labels and scores, and fit things to them out of sample."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from squer_assets.errors import InputError, unknown
from squer_assets.metrics.base import Batch, Corpus, Metric
from squer_assets.metrics.scoring import accepted, value_text
from squer_assets.metrics.tally import code
from squer_assets.stats.resampling import Floats

Flags = NDArray[np.bool_]
Label = Annotated[str, BeforeValidator(value_text)]
FOLDS = 5
UNREADABLE = "the output is neither a score nor a label, so it counts as wrong"
_QUOTES = "\"'`“”‘’ \t\r\n"


@lru_cache(maxsize=2**14)
def label_of(text: str) -> str:
    """`**Spam**.` is `spam`, `1.0` and `true` are `1`, and the grade `A*` keeps its star."""
    emphasis = "*" * text.lstrip(_QUOTES).startswith("*")
    plain = text.strip().lstrip(_QUOTES + emphasis).rstrip(f"{_QUOTES}{emphasis}.!。").casefold()
    whole, _, fraction = plain.partition(".")
    if fraction and not fraction.strip("0") and whole.lstrip("-").isdecimal():
        return whole
    return {"true": "1", "false": "0"}.get(plain, plain)


def number_of(value: Any) -> float:
    """NaN where it is none. A decimal comma and a percent sign are understood."""
    text = str(value).strip().replace(",", ".")
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


class Classifying(Metric):
    """The reference is the true label. The output is a score for `positive`, or a label."""

    version = "2"
    bounds = (0.0, 1.0)

    positive: Label | None = None

    _labels: set[str]

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        distinct = {value_text(value): value for value in corpus.values("reference")}.values()
        self._labels = {label_of(text) for value in distinct for text in accepted(value)}
        if self.positive and (corpus.is_partial or len(self._labels) == 1):
            self._labels.add(self.positive_label)  # there may be no positive case
        if self.is_binary and not self._labels <= {"0", "1"}:
            shown = ", ".join(sorted(self._labels)[:10])
            if self.positive is None and not self._labels <= {"-1", "1"}:
                raise InputError(f"{self.name}: say which label is `positive`: {shown}")
            if self.positive_label not in self._labels:
                raise InputError(
                    f"{self.name}: {unknown('label', self.positive_label, self._labels)}"
                )
        elif self.positive_label not in ("0", "1"):
            raise InputError(f"{self.name}: {unknown('label', self.positive_label, '01')}")

    @property
    def is_binary(self) -> bool:
        return True

    @property
    def positive_label(self) -> str:
        return label_of(self.positive or "1")

    def truths(self, batch: Batch) -> Flags:
        positive = self.positive_label
        return np.array([positive in map(label_of, labels) for labels in batch.references])

    def scores(self, batch: Batch) -> Floats:
        """From `data.score`, or else the output. A label counts as 1 or 0, and nonsense is NaN."""
        stated = [isinstance(data, dict) and "score" in data for data in batch.data]
        texts = [
            label_of(value_text(data["score"]) if is_stated else output)
            for output, data, is_stated in zip(batch.outputs, batch.data, stated, strict=True)
        ]
        labels = self._labels | {"0", "1"} if self._labels <= {"0", "1"} else self._labels
        numbers = np.array([number_of(text) for text in texts])
        is_score = ~np.isnan(numbers) & stated
        is_label = ~is_score & [text in labels for text in texts]
        calls = np.array([text == self.positive_label for text in texts])
        is_either = is_label & ~np.isnan(numbers)  # as 1 is, where the labels are 1 to 5
        if (numbers != calls)[is_either].any():
            strays = ~(is_label | is_score | np.isnan(numbers))
            if self._are_scores(numbers[strays], int(is_either.sum())):
                is_label &= ~is_either
            else:
                numbers[strays] = np.nan
        return np.where(is_label, calls, numbers)

    def _are_scores(self, strays: Floats, fitting: int) -> bool:
        """Whether numbers are scores, when `fitting` of them are also labels and `strays` are not.

        A model that names labels may name a few wrong ones, and that must not recast the rest.
        """
        return len(strays) > fitting or len(np.unique(strays[(strays > 0) & (strays < 1)])) > 2


def out_of_sample(
    fit: Callable[[Floats, Flags], Callable[[Floats], Floats]],
    scores: Floats,
    truths: Flags,
    case_ids: list[str],
) -> Floats:
    """Apply to each case what was fitted without it. Folds follow the ids, not the row order."""
    folds = np.array([code(case_id) % FOLDS for case_id in case_ids])
    known, fitted = ~np.isnan(scores), np.full(len(scores), np.nan)
    for fold in range(FOLDS):
        train, test = known & (folds != fold), known & (folds == fold)
        if test.any() and truths[train].any() and not truths[train].all():
            fitted[test] = fit(scores[train], truths[train])(scores[test])
    return fitted


def reasons_for(scores: Floats, values: Floats, why_none: str) -> list[str | None]:
    unreadable, skipped = np.isnan(scores).tolist(), np.isnan(values).tolist()
    return [
        why_none if none else UNREADABLE if bad else None
        for bad, none in zip(unreadable, skipped, strict=True)
    ]
