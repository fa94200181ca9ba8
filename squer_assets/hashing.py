"""Content hashes. Stored answers are found by them, so their form must never change."""

import hashlib
import json
from pathlib import Path

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest(*parts: object, length: int = 16) -> str:
    """`length` hex digits that stand for JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:length]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
