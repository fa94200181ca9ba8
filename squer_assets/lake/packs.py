"""Which files hold the lake's rows. docs/lake.md says why it is safe beside readers.

Compaction copies small parts into a *pack*, TABLE/-packs/N.parquet, and then publishes generation
N: packs/N.parquet says where each packed part lies, and packs/N.json which files are *retired*.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from squer_assets.files import locked

PACKS = "-packs"  # no suite can have this name
GRACE_SECONDS = 600  # a retired file stays this long, for queries that have already listed it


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


def compaction_lock(lake: Path, *, wait: bool = True) -> AbstractContextManager[None]:
    return locked(lake / "work" / "compaction.lock", wait=wait)


def sweep(lake: Path, before: float) -> None:
    """Delete the files that were retired before that time. The caller holds `compaction_lock`."""
    due = (path for path in generations(lake) if path.stat().st_mtime <= before)
    expired = next(map(read_generation, due), None)
    # The generation before it goes last, and so shows whether this has been done.
    if (
        expired
        and (last := lake / replace(expired, number=expired.number - 1).file("json")).exists()
    ):
        for path in sorted((lake / name for name in expired.retired), key=last.__eq__):
            path.unlink(missing_ok=True)
    unpublished = f"{current_generation(lake).number + 1:08}.parquet"
    for name in (".*.tmp", unpublished):  # what a compaction that was killed has left
        for path in lake.glob(f"*/{PACKS}/{name}"):
            path.unlink()
