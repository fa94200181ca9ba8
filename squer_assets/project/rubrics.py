"""Rubrics: versioned YAML files in metrics/, each a metric named after its file."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.metrics.rubric import DEFAULT_CRITERIA, Rubric, written
from squer_assets.names import check_name, composed
from squer_assets.project.prompt import compile_template
from squer_assets.project.suite import Version
from squer_assets.project.versions import read_lock_file
from squer_assets.registry import Settings
from squer_assets.yamlfile import YamlFile, label, sole_file

_TEXTS = ("input", "context", "reference", "output")


class RubricSpec(Settings):
    version: Version
    judge: str
    scale: tuple[float, float] = (1, 5)
    criteria: dict[str, str] = Field(DEFAULT_CRITERIA, min_length=1)
    prompt: str | None = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.scale[0] >= self.scale[1]:
            raise ValueError("scale: write it as [lowest, highest]")
        for name in self.criteria:
            if name == "reasons":
                raise ValueError("criteria: 'reasons' holds the judge's reasons; use another name")
            try:
                check_name("criterion", name, "")
            except InputError as error:
                raise ValueError(f"criteria: {error}") from None
        return self


class RubricFile:
    def __init__(self, path: Path) -> None:
        self.name, self.lock_path = composed(path.stem), path.with_suffix(".lock")
        self.file = YamlFile(sole_file(path))
        with self.file.at():
            self.spec = spec = RubricSpec.parse(self.file.data)
        self.hash = digest(spec.judge, spec.scale, list(spec.criteria.items()), spec.prompt)

    def metric(self, module: str) -> type[Rubric]:
        spec, variables = self.spec, frozenset[str]()
        members: dict[str, Any] = {"name": self.name, "version": spec.version, "bounds": spec.scale}
        if spec.prompt:
            with self.file.at("prompt"):
                render, variables = compile_template(spec.prompt, written)
                if "output" not in variables:
                    raise InputError("the prompt must show the judge {{ output }}")
            members["template"] = spec.prompt, render
        return type(
            "ProjectRubric",
            (Rubric,),
            {
                **members,
                "criteria": spec.criteria,
                "needs": tuple(sorted(variables - set(_TEXTS))),
                "judge": Field(spec.judge),
                "__annotations__": {"judge": str},
                "__module__": module,
                "__doc__": f"A rubric: {', '.join(spec.criteria)}.",
            },
        )

    def check(self) -> None:
        if read_lock_file(self.lock_path).get(self.spec.version, self.hash) != self.hash:
            raise InputError(
                f"{label(self.file.path)} has changed since version {self.spec.version} was used. "
                f"Run `squer bump {self.name}` to make it a new version."
            )

    def freeze(self, version: str) -> None:
        lock = read_lock_file(self.lock_path)
        if version not in lock:
            write_text(self.lock_path, json.dumps({**lock, version: self.hash}, indent=2) + "\n")
