"""Errors that are shown to people as a message, without a traceback."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec

SECRET_VARIABLES: set[str] = set()  # those that models name with `api_key_env`
SECRET_NAME = re.compile(
    r"(keys?|token|auth|authorization|cookie)$|secret|password|credential|api_?key",
    re.IGNORECASE,
)
# A password in a URL, or an API key, whole or as services echo it with its middle masked.
_SECRET_SHAPE = re.compile(r"(?<=://)[^/\s@]+:[^/\s@]+(?=@)|\bsk-[\w*-]{8,}")


class SquerError(Exception):
    """Something went wrong, and the message says what."""


class InputError(SquerError):
    """A project file or an argument is wrong. Raised before any paid call."""


class SettingError(InputError):
    """One setting is wrong. `path` leads to it, so that its file and line can be named."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def explain(error: Exception) -> str:
    if isinstance(error, SquerError):
        return str(error)
    return f"cannot write to the lake: {error}. What was already stored is safe."


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    names = {candidate.casefold(): candidate for candidate in known}
    message = f"unknown {kind} {name!r}"
    if nearest := get_close_matches(name.casefold(), names, n=1):
        return f"{message}; did you mean {names[nearest[0]]!r}?"
    return f"{message}; choose from {', '.join(sorted(names.values())[:30])}" if names else message


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{module} is not installed. Install SQUER with its {extra!r} extra: "
                f'in its checkout, run pip install ".[{extra}]"'
            )


@cache
def known_keys() -> list[str]:
    """The values of variables that hold secrets. Loading a project clears this cache."""
    return [
        value.strip()
        for name, value in os.environ.items()
        if len(value.strip()) >= 8 and (name in SECRET_VARIABLES or SECRET_NAME.search(name))
    ]


def mask_keys(text: str) -> str:
    for key in known_keys():
        text = text.replace(key, "[redacted]")
    return text


def redact(text: str) -> str:
    """Mask keys, and anything that looks like one, in a message about to be shown or kept."""
    return _SECRET_SHAPE.sub("[redacted]", mask_keys(text))
