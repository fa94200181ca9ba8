"""The user's own function as a model."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from squer_assets.errors import InputError, redact, unknown
from squer_assets.hashing import digest, file_digest
from squer_assets.providers.base import Provider, Reply, Request, register_provider

_imported: dict[tuple[str, ...], str] = {}  # for each `watch`, its hash when it was last imported


def forget_packages(modules: Iterable[str]) -> None:
    """The next import of any module in their packages reads its file again."""
    packages = {name.partition(".")[0] for name in modules} - {"__main__", "squer_assets"}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


@register_provider
class Python(Provider):
    name = "python"
    reads_case = True

    function: str = Field(pattern=r"^[\w.]+:\w+$")
    watch: list[str] = Field(default_factory=list)

    async def send_prompt(self, request: Request) -> Any:
        messages = deepcopy(request.messages)  # an agent may append its turns to them
        return Reply.of(await self.invoke(self.target, messages, request.case), request.messages)

    def check(self) -> None:
        try:
            inspect.signature(self.target).bind([], {})
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.function} must take (messages, case): {error}") from None

    @cached_property
    def target(self) -> Callable[..., Any]:
        module_name, name = self.function.split(":")
        if self.watch and _imported.get(tuple(self.watch)) != self.files_hash:
            # Or old code would answer under the new hash, where it lies outside the project.
            files = {os.path.normpath(path) for path in self._watched}
            loaded = {key: getattr(m, "__dict__", {}) for key, m in list(sys.modules.items())}
            forget_packages(key for key in loaded if loaded[key].get("__file__") in files)
            _imported[tuple(self.watch)] = self.files_hash
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            cause = redact(f"{type(error).__name__}: {error}")
            raise InputError(f"cannot import {module_name}: {cause}") from None
        if not hasattr(module, name):
            raise InputError(f"{module_name}: {unknown('function', name, vars(module))}")
        return partial(getattr(module, name), **self.params)

    @property
    def is_reusable(self) -> bool:
        return bool(self.version or self.watch)

    def fingerprint(self) -> dict[str, Any]:
        return {**super().fingerprint(), "files": self.files_hash}

    @cached_property
    def files_hash(self) -> str:
        """The watched files. With nothing declared, all the code: an edit ends a resumable run."""
        paths = self._watched if self.is_reusable else _project_code(self._root)
        return digest({os.path.relpath(path, self._root): file_digest(path) for path in paths})

    @cached_property
    def _watched(self) -> list[Path]:
        paths = []
        for pattern in self.watch:
            start = Path(Path(pattern).anchor or self._root)
            if (start / pattern).resolve() == self._root:
                raise InputError(f"watch: {pattern!r} holds the lake. Name the code's folders.")
            try:
                matches = list(start.glob(pattern.lstrip("/")))
            except ValueError as error:
                raise InputError(f"watch: {pattern!r}: {error}") from None
            inside = [path for match in matches for path in (match, *match.rglob("*"))]
            files = [path for path in inside if path.is_file() and "__pycache__" not in path.parts]
            if not files:
                raise InputError(f"watch: no file matches {pattern!r}")
            paths += files
        return paths

    @property
    def endpoint(self) -> str:
        return self.function

    @property
    def model_version(self) -> str:
        return f"{self.model or self.function}@{self.version or self.files_hash[:8]}"


def _project_code(root: Path) -> list[Path]:
    found = []
    for folder, inside, names in os.walk(root):
        here = Path(folder)
        inside[:] = [
            name
            for name in inside
            if name.isidentifier()
            and here / name not in (root / "lakehouse", root / "metrics")
            and not (here / name / "pyvenv.cfg").exists()
        ]
        found += [here / name for name in names if name.endswith(".py") and name[0] != "."]
    return found
