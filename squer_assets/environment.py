"""A project's .env file."""

import os
from pathlib import Path

from dotenv import dotenv_values

from squer_assets.yamlfile import reading

_loaded: dict[str, str] = {}


def load_environment(root: Path) -> None:
    """A variable that is already set wins, unless it came from a project's file: that one goes."""
    with reading(root / ".env"):
        given = dotenv_values(root / ".env", encoding="utf-8-sig")
    ours = {name for name, value in list(_loaded.items()) if os.environ.get(name) == value}
    wanted = {
        name: value
        for name, value in given.items()
        if value is not None and (name in ours or name not in os.environ)
    }
    for name in ours - set(wanted):
        os.environ.pop(name, None)
    _loaded.update(wanted)
    os.environ.update(wanted)
