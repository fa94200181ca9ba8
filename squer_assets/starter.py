"""The starter project that ships in the wheel, and the test for being in a project."""

from importlib.resources import files
from pathlib import Path

from squer_assets.errors import InputError


def starter_path(name: str) -> Path:
    return Path(str(files("squer_starter") / name))


def own_or_starter(root: Path, name: str) -> Path:
    """The project's file or folder of that name, or the starter's where it has none."""
    return root / name if (root / name).exists() else starter_path(name)


def project_root(folder: Path | str) -> Path:
    root = Path(folder).resolve()
    if not ((root / "datasets").is_dir() or (root / "lakehouse").is_dir()):
        raise InputError(f"{root} has no datasets/ folder. Start a project with `squer init`.")
    return root
