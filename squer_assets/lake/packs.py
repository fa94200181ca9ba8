"""Which files hold the lake's rows. docs/lake.md says why it is safe beside readers.

Compaction copies small parts into a *pack*, TABLE/-packs/N.parquet, and then publishes generation
N: packs/N.parquet says where each packed part lies, and packs/N.json which files are *retired*.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

PACKS = "-packs"  # no suite can have this name


@dataclass(frozen=True)
class Generation:
    number: int
    published_at: float
    retired: frozenset[str]  # paths in the lake, whose rows are elsewhere now

    def file(self, suffix: str) -> str:
        return f"packs/{self.number:08}.{suffix}"

    def pack(self, table: str) -> str:
        return f"{table}/{PACKS}/{self.number:08}.parquet"

    def to_json(self) -> str:
        return json.dumps({**vars(self), "retired": sorted(self.retired)}) + "\n"


@lru_cache(maxsize=4)
def _parsed(text: str) -> Generation:
    fields = json.loads(text)
    return Generation(fields["number"], fields["published_at"], frozenset(fields["retired"]))


def read_generation(path: Path) -> Generation:
    return _parsed(path.read_text(encoding="utf-8"))


def generations(lake: Path) -> list[Path]:
    """The published ones, the newest first."""
    return sorted((lake / "packs").glob("*.json"), reverse=True)


def current_generation(lake: Path) -> Generation:
    found = generations(lake)
    return read_generation(found[0]) if found else Generation(0, 0, frozenset())
