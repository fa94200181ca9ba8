"""What is scored: one model's answers to an eval set, under the suite's metrics and slices."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.lake.store import Lake
from squer_assets.metrics.base import Corpus
from squer_assets.pipeline.asking import Progress
from squer_assets.pipeline.eval_sets import EvalSet
from squer_assets.pipeline.judging import ModelJudge
from squer_assets.project import Project
from squer_assets.project.cells import decode, loose
from squer_assets.project.slices import Layout
from squer_assets.providers.limits import Caps

if TYPE_CHECKING:
    from squer_assets.pipeline.attempts import Attempt
    from squer_assets.pipeline.cell import Cell

# What a manifest says of where the answers came from.
ORIGIN = (
    "provider",
    "model_version",
    "model_fingerprint",
    "model_settings",
    "prompt",
    "prompt_hash",
    "temperature",
    "seed",
)


class Subject:
    """Making one checks the metrics and slices against the cases."""

    origin: dict[str, Any]

    def __init__(
        self,
        project: Project,
        eval_set: EvalSet,
        model: str,
        samples: int,
        limit: int | None = None,
    ) -> None:
        self.project, self.eval_set, self.model, self.samples = project, eval_set, model, samples
        self.is_trial = bool(limit)
        self.asked_at = time.time()
        self.lake = Lake(project.root)
        self.suite = suite = eval_set.suite
        self.cases = eval_set.cases.sample(limit) if limit else eval_set.cases
        self.metrics = project.metrics(suite)
        self.judges: dict[str, ModelJudge] = {}  # by metric
        self.opponents: dict[str, Cell] = {}  # the cells that pairwise metrics judge against
        self.judged_against: dict[str, Attempt] = {}  # their answers, once scoring has begun
        self.caps: Caps | None = None
        self.progress = Progress()
        names = [loose(name) for name in eval_set.cases.cells.columns]
        is_partial = bool(suite.spec.logs and self.lake.parts("commits", suite.name))
        corpus = Corpus(project.root, names, self._values, is_partial=is_partial)
        for index, (name, metric) in enumerate(self.metrics.items()):
            with suite.file.at("metrics", index):
                metric.bind(replace(corpus, judge=partial(self._judge, name)))
                assert metric.full_version  # it names weights and files, which must be there
                for column in metric.columns():
                    self.require(column, f"{name} needs it")
        self.layout = Layout(suite, self.cases, strict=False) if limit else eval_set.layout
        assert eval_set.layout  # a trial's sample may lack a value, but the whole set may not

    @property
    def label(self) -> str:
        return f"{self.eval_set.key} {self.model}"

    def require(self, name: str, why: str) -> pl.Series:
        try:
            return self.cases.column(name)
        except InputError as error:
            if name not in ("input", "reference", "context"):
                raise InputError(f"{error} ({why})") from None
            columns = [column for column in self.cases.cells.columns if column != "id"]
            raise InputError(
                f"{unknown('column', name, columns)} ({why}; `columns: {{{name}: NAME}}` picks one)"
            ) from None

    def _judge(self, metric: str, model: str | None) -> ModelJudge:
        if not model:
            raise InputError(f"{metric} needs a model to judge: `- {metric}: {{judge: NAME}}`")
        self.judges[metric] = ModelJudge(model, self.project.model(model).provider, self.lake)
        return self.judges[metric]

    def _values(self, name: str) -> list[Any]:
        self.require(name, "a metric needs it")
        return decode(self.eval_set.cases.column(name))
