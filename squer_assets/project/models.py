"""The project's models: the entries of providers/*.yaml."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from squer_assets.errors import SECRET_VARIABLES, InputError, SettingError, unknown
from squer_assets.names import check_name
from squer_assets.project.prompt import Prompt
from squer_assets.providers import PROVIDERS, Provider, create_provider
from squer_assets.registry import Settings
from squer_assets.yamlfile import YamlFile, label, yaml_files


class Wording(Settings):
    """The part of a model's entry that replaces the suite's."""

    prompt: str | None = None
    system: str | None = None

    def over(self, prompt: str | None, system: str | None) -> Prompt:
        return Prompt(self.prompt or prompt, system if self.system is None else self.system)


@dataclass(frozen=True)
class Model:
    provider: Provider
    wording: Wording


class Models:
    """Entries are validated when they are asked for, so a bad one stops only its own suites."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.problems: list[str] = []
        self.homes: dict[str, list[YamlFile]] = {}
        for path in yaml_files(root / "providers"):
            try:
                file = YamlFile(path)
            except InputError as error:
                self.problems.append(str(error))
                continue
            for name, entry in file.data.items():
                self.homes.setdefault(name, []).append(file)
                if isinstance(entry, dict) and "api_key_env" in entry:
                    SECRET_VARIABLES.add(str(entry["api_key_env"]))

    def check_known(self, name: str) -> None:
        provider, _, model = check_name("model", name, " -.:/@+").partition(":")
        if name not in self.homes and not (model and provider in PROVIDERS.classes):
            inline = [f"{known}:{model}" for known in PROVIDERS.classes if model]
            raise InputError(unknown("model", name, [*self.homes, *inline]))

    def get(self, name: str) -> Model:
        self.check_known(name)
        entry = self._entry(name)
        wording = {key: entry.pop(key) for key in Wording.model_fields if key in entry}
        with self.at(name):
            return Model(create_provider(entry, self.root), Wording.parse(wording))

    def at(self, name: str) -> AbstractContextManager[None]:
        """Give an InputError raised inside the block the place of this model's entry."""
        return self.homes[name][0].at(name) if name in self.homes else nullcontext()

    def recorded_columns(self, names: Iterable[str] | None = None) -> list[str]:
        """The columns of case files that recorded models read: those named, or else any."""
        entries = []
        for name in self.homes if names is None else names:
            try:
                entries.append(self._entry(name))
            except InputError:
                continue
        return [
            str(entry.get("column", "output"))
            for entry in entries
            if entry.get("provider") == "recorded" and not entry.get("path")
        ]

    def _entry(self, name: str, chain: tuple[str, ...] = ()) -> dict[str, Any]:
        if name not in self.homes:
            provider, _, model = name.partition(":")
            return {"provider": provider, "model": model}
        file, *others = self.homes[name]
        with file.at(name):
            if others:
                raise InputError(f"{name!r} is also defined in {label(others[0].path)}")
            if not isinstance(file.data[name], dict):
                raise InputError(f"{name}: expected settings, as in {{provider: openai, model: …}}")
            entry = dict(file.data[name])
            if "extends" not in entry:
                return entry
            parent, chain = str(entry.pop("extends")), (*chain, name)
            if parent in chain:
                raise SettingError(f"a circle of extends: {' > '.join(chain)}", "extends")
            self.check_known(parent)
        base = self._entry(parent, chain)
        if isinstance(base.get("params"), dict) and isinstance(entry.get("params"), dict):
            entry["params"] = {**base["params"], **entry["params"]}
        return {**base, **entry}
