"""A cell of the grid: one eval set and one model, with all that decides its run."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from squer_assets.errors import InputError
from squer_assets.hashing import digest
from squer_assets.lake.answers import AnswerStore
from squer_assets.pipeline.eval_sets import EvalSet
from squer_assets.pipeline.snapshots import snapshot_rows
from squer_assets.pipeline.subject import Subject
from squer_assets.project import Project
from squer_assets.project.cases import is_blank, records
from squer_assets.project.models import Model
from squer_assets.project.recorded import recorded_answers
from squer_assets.project.references import SOURCE, Written
from squer_assets.project.suite import listed
from squer_assets.providers import Request
from squer_assets.providers.recorded import Recorded

_AHEAD = 2_000  # requests rendered at a time


@dataclass(frozen=True)
class Asking:
    """How a cell was asked for."""

    limit: int | None = None
    fresh: bool = False
    # A run finished after this time will do, even where a new one is otherwise due. So two
    # processes that start one cell together pay for it once.
    since: float = float("inf")


class Cell(Subject):
    """Making one checks the suite, the model and the cases against each other."""

    content: str | None = None  # where it is set, other content makes a revision and not a run

    def __init__(self, project: Project, eval_set: EvalSet, model: str, asking: Asking) -> None:
        suite, self.asking = eval_set.suite, asking
        super().__init__(project, eval_set, model, suite.spec.samples, asking.limit)
        entry = self._model()
        self.provider = entry.provider
        self.is_recorded = isinstance(self.provider, Recorded)
        with project.models.at(model):
            self.settings = self.provider.fingerprint()
            self.case_columns = self._case_columns()
        wording, spec = entry.wording, suite.spec
        is_own = wording.prompt is not None or wording.system is not None
        with project.models.at(model) if is_own else suite.file.at("prompt"):
            self.prompt = wording.over(spec.prompt, spec.system)
            variables = [] if self.is_recorded else sorted(self.prompt.variables)
            self.prompt_columns = {
                name: self.require(name, "the prompt needs it") for name in variables
            }
        if "input" in variables and (blank := is_blank(self.prompt_columns["input"])).any():
            where = eval_set.where(self.cases.ids[blank.arg_true()[0]])
            raise InputError(f"{where}: this case has no input")
        if variables and "input" in self.cases.cells.columns:  # it may hold the earlier turns
            self.prompt_columns["input"] = self.cases.column("input")
        self.fingerprint = digest(self.settings)
        self.store = AnswerStore(self.lake, self.fingerprint)
        temperature, seed = (self.provider.params.get(name) for name in ("temperature", "seed"))
        self.origin = {
            "provider": self.provider.name,
            "model_version": self.model_version,
            "model_fingerprint": self.fingerprint,
            "model_settings": self.settings,
            "prompt": {
                "template": self.prompt.template,
                "system": self.prompt.system,
                "columns": list(self.prompt_columns),
            },
            "prompt_hash": self.prompt.hash,
            "temperature": temperature if isinstance(temperature, int | float) else None,
            "seed": seed if isinstance(seed, int) and abs(seed) < 2**63 else None,
        }

    @cached_property
    def key(self) -> str:
        """Stands for one set of requests. Each of its runs is KEY-1, KEY-2 and so on."""
        return digest(
            [self.eval_set.key, self.eval_set.hash, self.asking.limit, self.samples],
            [self.model, self.fingerprint, self.prompt.hash],
            self.cases.hashes_of(self.prompt_columns),
            self._case_hashes,
            length=12,
        )

    @property
    def model_version(self) -> str:
        if self.is_recorded:
            label = self.provider.model or "recorded"
            return f"{label}@{self.provider.version or self._case_hashes['answers'][:12]}"
        return self.provider.model_version

    @cached_property
    def grid(self) -> pl.DataFrame:
        """A row for each answer: its case's `row` and id, its sample and its request's key."""
        rows = pl.int_range(len(self.cases), dtype=pl.UInt32, eager=True).alias("row")
        samples = pl.int_range(self.samples, eager=True).to_frame("sample")
        grid = pl.DataFrame([rows, self.cases.ids]).join(
            samples, how="cross", maintain_order="left_right"
        )
        if self.is_recorded:
            return grid.with_columns(request_key=pl.lit(self.content, pl.String))
        keys = [
            pl.Series(
                [
                    digest(
                        self.fingerprint, request.messages, request.case, request.sample, length=32
                    )
                    for request in self.requests(chunk)
                ]
            )
            for chunk in grid.with_columns(request_key=pl.lit("")).iter_slices(_AHEAD)
        ]
        return grid.with_columns(request_key=pl.concat(keys))

    def note_cases(self) -> None:
        """Store cases that are not frozen. No view shows them, but a purge finds their answers."""
        part, suite = f"unfrozen-{digest(self.eval_set.part, self.asking.limit)}", self.suite.name
        if not self.lake.has("cases", suite, part):
            facts = {"dataset_version": self.eval_set.version, "dataset_hash": self.eval_set.hash}
            rows = snapshot_rows(self.cases)
            self.lake.write("cases", suite, part, rows, self.cases.at_a_time, **facts)

    def requests_for(self, keys: pl.Series) -> Iterator[Request]:
        wanted = keys.to_frame("request_key")
        return self.requests(
            wanted.join(self.grid.unique("request_key"), "request_key", maintain_order="left")
        )

    def requests(self, wanted: pl.DataFrame) -> Iterator[Request]:
        """The requests for rows of the `grid`, rendered a few at a time."""
        for chunk in wanted.iter_slices(_AHEAD):
            variables = records(self.prompt_columns, chunk["row"])
            cases = records(self.case_columns, chunk["row"])
            rows = chunk.select("case_id", "sample", "request_key").iter_rows()
            for (case_id, sample, key), values, case in zip(rows, variables, cases, strict=True):
                try:
                    messages = [] if self.is_recorded else self.prompt.render(values)
                except Exception as error:
                    where = self.eval_set.where(case_id)
                    raise InputError(f"{where}: cannot fill in the prompt: {error}") from None
                yield Request(messages, case, sample, key)

    @cached_property
    def _case_hashes(self) -> dict[str, str]:
        return {name: self.cases.hash_of(cells) for name, cells in self.case_columns.items()}

    def _model(self) -> Model:
        return self.project.model(self.model)

    def _case_columns(self) -> dict[str, pl.Series]:
        """What the provider sees of a case: never the reference, nor other models' answers."""
        if isinstance(self.provider, Recorded):
            answers = recorded_answers(
                self.project.root, self.suite, self.cases, self.provider, self.metrics.values()
            )
            return {"answers": answers}
        if not self.provider.reads_case:
            return {}
        nests = [name.partition(".")[0] for name in listed(self.suite.roles.get("reference"))]
        answers_of = self.project.models.recorded_columns(self.suite.spec.models)
        hidden = self.cases.holding(["reference", *nests, *answers_of])
        names = [*self.cases.cells.columns, *self.cases.aliases]
        seen = self.cases.select(name for name in names if self.cases.locate(name)[0] not in hidden)
        if self.suite.spec.reference_model and SOURCE in seen:
            # Blank, as the writer saw it, so that its answers are found again. Where 0.1 wrote
            # the reference, the keys of stored answers hold the value.
            written = self.eval_set.written or Written.behind(self.suite, self.eval_set.cases)
            new = [id_ for id_, line in written.lines.items() if line.get("model_fingerprint")]
            seen[SOURCE] = seen[SOURCE].set(self.cases.ids.is_in(new), None)
        return seen
