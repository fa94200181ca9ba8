"""A suite: one YAML file in datasets/."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from squer_assets.errors import InputError
from squer_assets.names import check_name, composed
from squer_assets.project.cases import ROLES, Cases, cases_from
from squer_assets.project.gates import Gate
from squer_assets.project.tables import Table, read_table
from squer_assets.project.typed_lists import cases_with_lists
from squer_assets.registry import Settings
from squer_assets.yamlfile import YamlFile, label, path_from, sole_file


def listed(value: Any) -> Any:
    """`models: small` means `[small]`, and a bare `models:` means none."""
    items = [] if value is None else value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in items]


def _semantic(version: str) -> str:
    if not re.fullmatch(r"((0|[1-9][0-9]*)\.){2}(0|[1-9][0-9]*)", version):
        raise ValueError(f"{version!r} is not of the form MAJOR.MINOR.PATCH, such as 1.10.0")
    return version


Version = Annotated[str, AfterValidator(_semantic)]
Names = Annotated[list[str], BeforeValidator(listed)]


class Columns(Settings):
    id: str | None = None
    input: str | None = None
    reference: str | list[str] | None = None
    context: str | list[str] | None = None


class LogSpec(Settings):
    path: Names = Field(min_length=1)
    time: str = "timestamp"
    output: str = "output"
    sample_rate: float = Field(1, gt=0, le=1)
    seed: int = 0
    start: date | None = None
    schedule: str = Field("15 0 * * *", pattern=r"^(\S+ ){4}\S+$")
    reference: tuple[date, date] | None = None
    min_change: float = Field(0, ge=0)


_NOT_FOR_LOGS = "cases sheet lists models prompt system reference_model baseline gates samples"


class SuiteSpec(Settings):
    version: Version
    cases: str
    logs: LogSpec | None = None
    sheet: str | None = None
    lists: bool | None = None
    description: str | None = None
    models: Names = Field(default_factory=list)
    metrics: Annotated[list[Any], BeforeValidator(listed)] = Field(default_factory=list)
    columns: Columns = Field(default_factory=Columns)
    prompt: str | None = None
    system: str | None = None
    reference_model: str | None = None
    baseline: str | None = None
    slices: Annotated[list[Any], BeforeValidator(listed)] = Field(default_factory=list)
    cluster: str | None = None
    weights: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = Field({}, max_length=1)
    gates: list[Gate] = Field(default_factory=list)
    samples: int = Field(1, ge=1, le=1000)
    budget_usd: float | None = Field(None, ge=0)
    max_calls: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _logs_for_cases(cls, given: Any) -> Any:
        if not (logs := given.get("logs")):
            return given
        if stray := [key for key in _NOT_FOR_LOGS.split() if key in given]:
            raise ValueError(f"`{stray[0]}` does not go with `logs`, which hold their own answers")
        block = logs if isinstance(logs, dict) else {"path": logs}
        return {"version": "0.0.0", **given, "cases": "", "logs": block}

    @property
    def baseline_model(self) -> str | None:
        return self.baseline or next(iter(self.models), None)

    @property
    def sliced(self) -> list[tuple[str, Any]]:
        """Each slice's column, and how it is grouped if not by value."""
        return [(s, None) if isinstance(s, str) else next(iter(s.items())) for s in self.slices]

    @field_validator("slices")
    @classmethod
    def _groupings(cls, slices: list[Any]) -> list[Any]:
        for entry in slices:
            match list(entry.values()) if isinstance(entry, dict) else entry:
                case str() | ["hour"]:
                    pass
                case [{"bins": int(count), **rest}] if count > 1 and not rest:
                    pass
                case [{"bins": [_, *_] as edges, **rest}] if not rest and all(
                    isinstance(edge, int | float) for edge in edges
                ):
                    pass
                case _:
                    raise ValueError(
                        "write `name`, `name: hour`, `name: {bins: 4}` or `name: {bins: [1, 9]}`"
                    )
        return slices


class Suite:
    def __init__(self, path: Path) -> None:
        self.file = YamlFile(sole_file(path))
        with self.file.at():
            self.name = check_name("suite", composed(path.stem), " -.")
            self.spec = SuiteSpec.parse(self.file.data)
        self.roles: dict[str, Any] = self.spec.columns.model_dump(exclude_none=True)
        self.cases_path = path_from(path.parent, self.spec.cases)
        self.harvested_path = path.with_suffix(".harvested.jsonl")
        self.lock_path = path.with_suffix(".lock")

    def read(self, also_expected: list[str]) -> tuple[Table, Cases]:
        if self.spec.logs:
            raise InputError(f"{self.name} reads logs. Score them with `squer monitor`.")
        named = [name for source in self.roles.values() for name in listed(source)]
        expected = [*ROLES, *named, *dict(self.spec.sliced), *also_expected]
        table = read_table(self.cases_path, expected, self.spec.sheet)
        cases = cases_with_lists(table, self.roles, self.spec.lists, self.spec.metrics)
        if self.harvested_path.exists() and self.harvested_path.read_bytes().strip():
            cases = cases.followed_by(cases_from(read_table(self.harvested_path, ROLES), {}))
            if len(twice := cases.ids.filter(cases.ids.is_duplicated())):
                raise InputError(f"{label(self.harvested_path)}: duplicate id {twice[0]!r}")
        return table, cases
