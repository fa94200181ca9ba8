"""Never pay twice: each answer goes to a journal as it arrives, and then to Parquet.

A process *claims* the requests that it is about to send. Another that needs any of them waits
for it. A claim whose process has died is folded into the store by the next one to look.
Merging deletes files, so they are listed and read under the store's guard.
"""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.files import locked, replacing
from squer_assets.lake.layout import ANSWERS
from squer_assets.lake.store import Lake, scan, schema, write_parquet

_BLOCK = 16 * 2**20  # journal bytes read at a time
_MERGED = 2 * 2**20  # bytes; a look-up reads the whole of a file in which it finds a key
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def well_formed(text: str) -> str:
    """Half a surrogate pair is valid in JSON and not in UTF-8. It becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class AnswerStore:
    """The answers of one model fingerprint."""

    def __init__(self, lake: Lake, fingerprint: str) -> None:
        self.lake, self.fingerprint = lake, fingerprint
        self.folder = lake.root / "answers" / fingerprint
        self._keys: pl.Series | None = None
        self._barren: set[str] = set()

    def find(self, keys: pl.Series, paid_by: str | None) -> pl.LazyFrame:
        """The newest stored answer to each of `keys`; only run `paid_by`'s, if one is named."""
        if not self.folder.exists():
            return scan([], ANSWERS)
        with self._guard():
            found = self._locate(keys, paid_by)
            files = [Path(name).read_bytes() for name in found["file"].unique()]  # still compressed
        newest = found.filter(pl.col("answered_at") == pl.max("answered_at").over("request_key"))
        stored = pl.scan_parquet(files) if files else scan([], ANSWERS)
        rows = stored.join(newest.lazy(), on=["request_key", "answered_at"], how="semi")
        return rows.unique("request_key") if newest["request_key"].is_duplicated().any() else rows

    def _locate(self, keys: pl.Series, paid_by: str | None) -> pl.DataFrame:
        """A file that has none of these keys is not searched for them again."""
        if not (self._keys is not None and keys.is_in(self._keys.implode()).all()):
            self._keys, self._barren = keys, set()
        files = {str(path) for path in self.folder.glob("*.parquet")} - self._barren
        if not files:
            return pl.DataFrame(schema={"request_key": str, "answered_at": float, "file": str})
        stored = pl.scan_parquet(
            sorted(files), glob=False, include_file_paths="file", hive_partitioning=False
        )
        found = (
            stored.join(self._keys.to_frame("request_key").lazy(), on="request_key", how="semi")
            .select("request_key", "answered_at", "paid_by", "file")
            .collect()
        )
        self._barren |= files - set(found["file"].unique())
        return found.filter(
            pl.col("request_key").is_in(keys.implode()),
            pl.col("paid_by") == paid_by if paid_by else True,
        )

    def select(self, *columns: str | pl.Expr) -> pl.DataFrame:
        """From all that is stored, and from the journals of processes that have ended."""
        if not self.folder.exists():
            return pl.DataFrame(schema=schema(ANSWERS)).select(columns)
        with self._guard():
            self._live_claims()
            return scan(self.folder.glob("*.parquet"), ANSWERS).select(columns).collect()

    def mean_output_tokens(self) -> float | None:
        mean: float | None = self.select(pl.mean("output_tokens")).item()
        return mean

    def missing(self, keys: pl.Series, paid_by: str | None) -> pl.Series:
        if not self.folder.exists():
            return keys.unique()
        with self._guard():
            self._live_claims()
            return self._missing(keys, paid_by)

    @contextmanager
    def claim(
        self, keys: pl.Series, run_id: str, paid_by: str | None
    ) -> Iterator[tuple[pl.Series, Callable[[Mapping[str, Any]], None]]]:
        """Yield the keys to ask for, and the function that stores an answer."""
        with ExitStack() as stack:
            while True:
                with self._guard():
                    live = self._live_claims()
                    todo = self._missing(keys, paid_by)
                    rivals = [claim for claim in live if self._overlaps(claim, todo)]
                    if not rivals:
                        mine = self.folder / f"{uuid.uuid4().hex}.claim"
                        stack.enter_context(locked(mine))
                        with replacing(mine.with_suffix(".keys")) as scratch:
                            todo.to_frame("request_key").write_ipc(scratch)
                        break
                with locked(rivals[0]):
                    pass
            journal = stack.enter_context(mine.with_suffix(".jsonl").open("ab", buffering=0))

            def store(answer: Mapping[str, Any]) -> None:
                line = _encode({**answer, "paid_by": run_id, "answered_at": time.time()})
                pending = f"{well_formed(line)}\n".encode()
                while pending:
                    pending = pending[journal.write(pending) :]

            try:
                yield todo, store
            finally:
                os.fsync(journal.fileno())
        self.fold_journals()

    def fold_journals(self) -> None:
        with self._guard():
            self._live_claims()

    def merge(self) -> None:
        """Join the small files. A kill may leave an answer in two, which `find` allows for."""
        with self._guard():
            groups, size = [list[Path]()], 0
            for path in self.folder.glob("*.parquet"):
                if (own := path.stat().st_size) < _MERGED // 2:
                    groups[-1].append(path)
                    if (size := size + own) > _MERGED:
                        groups, size = [*groups, []], 0
            for group in (group for group in groups if len(group) > 1):
                write_parquet(self.folder / f"{uuid.uuid4().hex}.parquet", scan(group, ANSWERS))
                for path in group:
                    path.unlink()

    def _guard(self) -> AbstractContextManager[None]:
        return self.lake.lock("answers", self.fingerprint)

    def _missing(self, keys: pl.Series, paid_by: str | None) -> pl.Series:
        found = self._locate(keys, paid_by).lazy()
        wanted = keys.to_frame("request_key").lazy().unique(maintain_order=True)
        return wanted.join(found, on="request_key", how="anti").collect().to_series()

    def _overlaps(self, claim: Path, keys: pl.Series) -> bool:
        claimed = pl.read_ipc(claim.with_suffix(".keys").read_bytes()).to_series()
        return bool(keys.is_in(claimed.implode()).any())

    def _live_claims(self) -> list[Path]:
        """Fold the journals of claims that have ended, and list the others."""
        live = []
        for claim in self.folder.glob("*.claim"):
            try:
                with locked(claim, wait=False):
                    self._fold(claim.with_suffix(".jsonl"))
                    for suffix in (".jsonl", ".keys", ".claim"):
                        claim.with_suffix(suffix).unlink(missing_ok=True)
            except BlockingIOError:
                if claim.with_suffix(".keys").exists():
                    live.append(claim)
        return live

    def _fold(self, journal: Path) -> None:
        if not journal.exists():
            return
        with journal.open("rb") as file:
            for index, lines in enumerate(iter(lambda: file.readlines(_BLOCK), [])):
                # A crash or a full disk can tear the last line, and a power cut can blank others.
                whole = [line for line in lines if line.endswith(b"}\n") and b"\0" not in line]
                if whole:
                    rows = pl.read_ndjson(b"".join(whole), schema=schema(ANSWERS))
                    write_parquet(self.folder / f"{journal.stem}-{index}.parquet", rows.lazy())


def answer_stores(lake: Lake) -> list[AnswerStore]:
    return [AnswerStore(lake, folder.name) for folder in lake.root.glob("answers/*/")]
