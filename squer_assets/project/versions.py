"""Semantic versions, frozen by content in datasets/SUITE.lock."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.project.cases import ROLES, Cases
from squer_assets.project.cells import loose
from squer_assets.project.suite import Suite
from squer_assets.yamlfile import YamlFile, label, reading

Part = Literal["major", "minor", "patch"]


@dataclass(frozen=True)
class Frozen:
    """A version's entry in the lock file. `hash` stays as it is when a column is added."""

    hash: str
    cases: int
    columns: dict[str, str]

    @classmethod
    def of(cls, cases: Cases, recorded: Collection[str]) -> "Frozen":
        columns = {
            loose(name): value
            for name, value in cases.hashes.items()
            if name in ROLES or name not in recorded
        }
        return cls(digest(columns), len(cases), columns)

    def changes(self, cases: Cases, recorded: Collection[str]) -> list[str]:
        """How `cases` differ from this version in ways that need a bump."""
        if len(cases) != self.cases:
            return [f"{self.cases:,} cases became {len(cases):,}"]
        now = {loose(name): value for name, value in cases.hashes.items()}
        free = {loose(name) for name in recorded} - set(ROLES)
        return [
            f"the column {name!r} {'changed' if name in now else 'is gone, or has another role'}"
            for name, value in self.columns.items()
            if name not in free and now.get(name) != value
        ]


def parts(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def read_lock_file(path: Path, entry: Callable[[Any], Any] = str) -> dict[str, Any]:
    if not path.exists():
        return {}
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        return {version: entry(value) for version, value in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            f"{label(path)} is damaged. If two branches claimed one version, keep the "
            f"file from one of them and run `squer bump {path.stem}`."
        ) from None


def read_lock(suite: Suite) -> dict[str, Frozen]:
    return read_lock_file(suite.lock_path, lambda entry: Frozen(**entry))


def freeze(suite: Suite, version: str, entry: Frozen) -> None:
    """Record a version, or the columns added to it. The caller holds the suite's lock."""
    lock = read_lock(suite)
    held = lock.get(version, entry)
    if held.hash != entry.hash:
        raise InputError(f"{suite.name} {version} has just been frozen with other cases")
    updated = {**lock, version: Frozen(held.hash, held.cases, {**held.columns, **entry.columns})}
    if updated != lock:
        entries = {version: asdict(frozen) for version, frozen in updated.items()}
        write_text(suite.lock_path, json.dumps(entries, indent=2, ensure_ascii=False) + "\n")


def next_version(current: str, lock_path: Path, part: Part) -> str:
    """The version after the highest that there has been, so that none is claimed twice."""
    major, minor, patch = max(map(parts, [current, *read_lock_file(lock_path)]))
    return {
        "major": f"{major + 1}.0.0",
        "minor": f"{major}.{minor + 1}.0",
        "patch": f"{major}.{minor}.{patch + 1}",
    }[part]


def write_version(file: YamlFile, version: str) -> None:
    """Change the version in the file, and not a byte besides."""
    node, _ = file.find("version")
    assert node is not None
    lines = file.path.read_bytes().decode().splitlines(keepends=True)
    text, column = lines[node.start_mark.line], node.start_mark.column
    lines[node.start_mark.line] = text[:column] + text[column:].replace(node.value, version, 1)
    write_text(file.path, "".join(lines))
