"""What metrics and providers share: validated settings, and a registry by name."""

import inspect
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from squer_assets.errors import InputError, SettingError, unknown
from squer_assets.hashing import digest


class Settings(BaseModel):
    """A block of a project file. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True, protected_namespaces=())

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key also shows as a missing one, and the misspelling is the cause.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            path, message = fault["loc"], fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                message = unknown("key", str(path[-1]), cls._keys(path[:-1]))
            elif path:
                message = f"{path[0]}: {message[:1].lower()}{message[1:]}"
            raise SettingError(message, *path) from None

    @classmethod
    def _keys(cls, path: tuple[str | int, ...]) -> list[str]:
        """The keys of the block at `path`."""
        block: Any = cls
        for name in (step for step in path if isinstance(step, str)):
            annotation = block.model_fields[name].annotation
            block = getattr(annotation, "__args__", [annotation])[0]
        return list(block.model_fields)


class Plugin(Settings):
    """A metric or a provider. Its fields are its settings."""

    name: ClassVar[str]
    source_hash: ClassVar[str] = ""  # of a user's code; built-ins declare a version instead


P = TypeVar("P", bound=Plugin)


class Registry(Generic[P]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.classes: dict[str, type[P]] = {}

    def __iter__(self) -> Iterator[type[P]]:
        return iter(list(self.classes.values()))

    def register(self, cls: type[P]) -> type[P]:
        """Class decorator: make `cls` available under its `name`."""
        if not (isinstance(cls, type) and issubclass(cls, Plugin) and hasattr(cls, "name")):
            raise InputError(f"a {self.kind} is a subclass of {self.kind.title()} with a `name`")
        holder = self.classes.get(cls.name)
        if holder and holder.__module__ != cls.__module__:
            raise InputError(f"there is already a {self.kind} named {cls.name!r}")
        if not cls.__module__.startswith("squer_assets."):
            try:
                cls.source_hash = digest(inspect.getsource(inspect.getmodule(cls) or cls))
            except (OSError, TypeError):  # typed at a prompt: nothing shows that it is unchanged
                cls.source_hash = uuid.uuid4().hex
        self.classes[cls.name] = cls
        return cls

    def create(self, name: str, settings: Mapping[str, Any]) -> P:
        if name not in self.classes:
            raise SettingError(unknown(self.kind, name, self.classes))
        return self.classes[name].parse(settings)
