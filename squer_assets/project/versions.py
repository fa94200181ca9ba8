"""Semantic versions, frozen by content in datasets/SUITE.lock."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Literal

from squer_assets.errors import InputError
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.project.cases import ROLES, Cases
from squer_assets.project.suite import Suite
from squer_assets.project.tables import loose
from squer_assets.yamlfile import label, reading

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
            f"the column {name!r} {'changed' if name in now else 'is gone'}"
            for name, value in self.columns.items()
            if name not in free and now.get(name) != value
        ]


def parts(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def read_lock(suite: Suite) -> dict[str, Frozen]:
    if not suite.lock_path.exists():
        return {}
    with reading(suite.lock_path):
        text = suite.lock_path.read_text(encoding="utf-8-sig")
    try:
        return {version: Frozen(**entry) for version, entry in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            f"{label(suite.lock_path)} is damaged. If two branches claimed one version, keep the "
            f"file from one of them and run `squer bump {suite.name}`."
        ) from None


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


def next_version(suite: Suite, part: Part) -> str:
    """The version after the highest that the suite has had, so that none is claimed twice."""
    major, minor, patch = max(map(parts, [suite.spec.version, *read_lock(suite)]))
    return {
        "major": f"{major + 1}.0.0",
        "minor": f"{major}.{minor + 1}.0",
        "patch": f"{major}.{minor}.{patch + 1}",
    }[part]


def write_version(suite: Suite, version: str) -> None:
    """Change the version in the suite's file, and not a byte besides."""
    node, _ = suite.file.find("version")
    assert node is not None
    lines = suite.file.path.read_bytes().decode().splitlines(keepends=True)
    text, column = lines[node.start_mark.line], node.start_mark.column
    lines[node.start_mark.line] = text[:column] + text[column:].replace(node.value, version, 1)
    write_text(suite.file.path, "".join(lines))
