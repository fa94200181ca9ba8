"""The one interface that every metric has."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from squer_assets.errors import InputError
from squer_assets.hashing import digest
from squer_assets.metrics.patterns import compiled
from squer_assets.registry import Plugin, Registry
from squer_assets.stats.resampling import Floats, Ints

Direction = Literal["higher", "lower"]
Tables = Mapping[str, list[dict[str, Any]]]


def _compiles(pattern: str) -> str:
    compiled(pattern)
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


@dataclass(frozen=True)
class Batch:
    """Answers to score, a list entry each. All samples of a case are in one batch."""

    outputs: list[str]
    references: list[list[str]]  # the accepted answers
    case_ids: list[str]
    data: list[Any]  # what the model returned beside its text, or None
    columns: Mapping[str, list[Any]]  # the case's columns that the metric `needs`

    def __len__(self) -> int:
        return len(self.outputs)

    def pairs(self) -> tuple[Ints, list[str], list[str]]:
        """Each output with each of its references, and the answer that each pair belongs to."""
        owner = np.repeat(np.arange(len(self)), [len(accepted) for accepted in self.references])
        references = [reference for accepted in self.references for reference in accepted]
        return owner, [self.outputs[row] for row in owner.tolist()], references

    def take(self, rows: Sequence[int]) -> "Batch":
        def pick(values: list[Any]) -> list[Any]:
            return [values[row] for row in rows]

        columns = {name: pick(values) for name, values in self.columns.items()}
        return Batch(
            pick(self.outputs), pick(self.references), pick(self.case_ids), pick(self.data), columns
        )


class Ruling(NamedTuple):
    """What one question to a judge came to."""

    value: Any = None
    error: str | None = None
    model_version: str | None = None
    cost_usd: float | None = 0.0
    spent_usd: float | None = 0.0
    key: str | None = None  # of the request


class Judge(Protocol):
    identity: str

    def ask(
        self,
        questions: list[list[dict[str, Any]]],
        schema: dict[str, Any],
        read: Callable[[int, str], Any],
    ) -> list[Ruling]: ...


@dataclass(frozen=True)
class Scores:
    """One value for each answer. None or NaN skips it, and `reasons` says why."""

    values: ArrayLike | Sequence[float | None]
    parts: Mapping[str, ArrayLike] = field(default_factory=dict)
    reasons: Sequence[str | None] | None = None
    stats: Any = None  # a row of numbers for each answer, which `aggregate` gets for `values`
    tables: Tables = field(default_factory=dict)  # from a `whole_set` metric: curves and the like
    rulings: Sequence[Sequence[Ruling]] | None = None  # from a judged metric, for each answer


@dataclass(frozen=True)
class Corpus:
    """All the cases that a metric is about to be used on."""

    root: Path  # where paths in its settings start from
    names: Collection[str]
    values: Callable[[str], list[Any]]  # of a column
    judge: Callable[[str | None], Judge | None] = lambda _: None  # by the name of a model
    is_partial: bool = False  # a further day of logs, which may lack values that the others have

    def filled(self, name: str) -> list[Any]:
        """A column's values that are not null. A missing column is refused where it is required."""
        try:
            return [value for value in self.values(name) if value is not None]
        except InputError:
            return []


class Metric(Plugin):
    """Subclass it, set `name`, write `compute`, and declare settings as pydantic fields."""

    version: ClassVar[str] = "1"
    direction: ClassVar[Direction] = "higher"
    part_directions: ClassVar[Mapping[str, Direction]] = {}  # where a part's is not the metric's
    bounds: ClassVar[tuple[float, float] | None] = None
    needs: ClassVar[tuple[str, ...]] = ("reference",)

    may_read: ClassVar[tuple[str, ...]] = ()  # columns that it uses where the cases have them
    blank_is_a_value: ClassVar[bool] = False  # an empty cell then does not skip the case
    extra: ClassVar[str | None] = None  # the package extra that it needs
    is_learned: ClassVar[bool] = False  # costly, so its scores are stored and reused by content
    whole_set: ClassVar[bool] = False  # `compute` gets all answers in one batch
    no_interval: ClassVar[str | None] = None  # why resampling would mislead, where it would

    has_test: ClassVar[bool] = True  # False where `aggregate` is too costly to call 2,000 times
    ranks_cases: ClassVar[bool] = True  # False where a case's value is neither good nor bad

    extract: Pattern | None = None

    _corpus: Corpus

    def bind(self, corpus: Corpus) -> None:
        """Called once, before anything else. Raise InputError if the cases don't suit it."""
        self._corpus = corpus

    def check(self) -> None:
        """Raise InputError for a missing package, model or program. It runs before any call."""

    def state(self) -> dict[str, Any]:
        """What its scores depend on beside its settings, such as weights. Part of its version."""
        return {}

    def facts(self) -> dict[str, Any]:
        """What the manifest says about it."""
        return self.state()

    def unreadable(self, batch: Batch) -> dict[int, str]:
        """By row, why an answer is in no form that it can score. `compute` does not get those."""
        return {}

    def compute(self, batch: Batch) -> Scores | Sequence[float | None]:
        raise NotImplementedError("a metric needs a `compute` method")

    def aggregate(self, stats: Any, weights: Floats) -> Floats:
        """A total for each row of `weights` (resamples × answers) over `stats` (answers × k)."""
        totals: Floats = weights @ stats[:, 0] / weights.sum(axis=1)
        return totals

    def columns(self) -> tuple[str, ...]:
        """The columns that it needs with its settings. A case that lacks one is skipped."""
        return self.needs

    def all_columns(self) -> tuple[str, ...]:
        optional = (name for name in self.may_read if name in self._corpus.names)
        return tuple(dict.fromkeys([*self.columns(), *optional]))

    def as_share(self, stats: Any) -> tuple[Floats, Floats] | None:
        """Where the total is a share of some of the answers: each one's hits, and its trials."""
        return None

    def direction_of(self, part: str) -> Direction:
        return self.part_directions.get(part, self.direction)

    def matrix(self, stats: pl.Series) -> Any:
        """Stored statistics, a list for each answer, in the form that `aggregate` takes."""
        return stats.explode().to_numpy().reshape(len(stats), -1)

    def is_mean(self, *, has_stats: bool) -> bool:
        return type(self).aggregate is Metric.aggregate

    @cached_property
    def full_version(self) -> str:
        """The declared version, and a hash of its settings, its state and a user's source."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        return f"{self.version}+" + digest(
            self.name, settings, self.state(), self.source_hash, length=8
        )


def best_pairs(owner: Ints, merit: Floats) -> Ints:
    """For each answer, the first of its pairs with the most merit. NaN has the least."""
    return np.lexsort((-merit, owner))[np.flatnonzero(np.diff(owner, prepend=-1))]


class PairMetric(Metric):
    """Compares an output with one reference. Of several, the best counts, with its parts."""

    bounds: ClassVar[tuple[float, float] | None] = (0.0, 1.0)

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        raise NotImplementedError

    def compute(self, batch: Batch) -> Scores:
        if max(map(len, batch.references)) == 1:
            return self.compare(batch.outputs, [reference for (reference,) in batch.references])
        owner, outputs, references = batch.pairs()
        pairs = self.compare(outputs, references)
        values = np.asarray(pairs.values, dtype=float)
        best = best_pairs(owner, values if self.direction == "higher" else -values)
        parts = {name: np.asarray(part)[best] for name, part in pairs.parts.items()}
        reasons = pairs.reasons and [pairs.reasons[pair] for pair in best.tolist()]
        return Scores(values[best], parts, reasons)


METRICS: Registry[Metric] = Registry("metric")
register_metric = METRICS.register
