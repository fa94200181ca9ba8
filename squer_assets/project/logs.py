"""Logged traffic: which days a suite's files hold, and the sampled rows of one day."""

import glob
import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.project.cases import Cases, cases_from
from squer_assets.project.cells import CHUNK, RecordError, cells_of, loose
from squer_assets.project.suite import Suite
from squer_assets.project.tables import Table, json_record, open_lines
from squer_assets.yamlfile import label, reading

_ABSENT = ...  # no such column, as against a null in it


class Span(NamedTuple):
    """A day's rows in one file."""

    first: int
    last: int
    checksum: int  # of their times and ids


def moment_of(value: Any) -> datetime:
    """Outside these years it is a blank, such as year 1, or digits that were misread."""
    if not 2002 <= (moment := _parsed(value)).year < 2200:
        raise ValueError(value)
    return moment


def _parsed(value: Any) -> datetime:
    """ISO 8601, or a count since 1970 in any unit from seconds to nanoseconds. Naive is UTC."""
    if isinstance(value, str):
        text = value.strip()
        is_count = len(text) > 8 and text.replace(".", "", 1).isdecimal()
        value = float(text) if is_count else datetime.fromisoformat(text.removesuffix(" UTC"))
    if isinstance(value, int | float) and 1e8 < value < 1e20:
        while value > 1e11:
            value /= 1000
        return datetime.fromtimestamp(value, UTC)
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    raise ValueError(value)


def _field(record: Any, name: str) -> Any:
    """By the rules for a case's columns: whatever its case, and `a.b` inside an object."""
    if not isinstance(record, dict):
        return _ABSENT
    if name in record:
        return record[name]
    keys = {loose(key): key for key in record}
    if loose(name) in keys:
        return record[keys[loose(name)]]
    head, _, rest = name.partition(".")
    return _field(record[keys[loose(head)]], rest) if loose(head) in keys else _ABSENT


def _records(path: Path, first: int = 1, last: int | None = None) -> Iterator[tuple[int, Any]]:
    with reading(path):
        try:
            if path.suffix.lower() == ".parquet":
                rows = pl.scan_parquet(path, glob=False).slice(first - 1, last and last - first + 1)
                chunks = rows.collect_batches(chunk_size=CHUNK)
                yield from enumerate((r for c in chunks for r in c.iter_rows(named=True)), first)
                return
            with open_lines(path) as file:
                for line, text in enumerate(islice(file, first - 1, last), first):
                    try:
                        if record := json_record(path, line, text):
                            yield line, record
                    except InputError as error:  # the last line may still be being written
                        if text[0] != "{" or text[-1] == "\n" or "EOF while" not in str(error):
                            raise
        except UnicodeDecodeError as error:
            if error.reason != "unexpected end of data":
                raise
        except (pl.exceptions.PolarsError, EOFError) as error:
            raise InputError(f"{label(path)} is damaged, or still being written: {error}") from None


def log_files(suite: Suite) -> list[Path]:
    """Patterns start from the project's folder."""
    assert suite.spec.logs
    folder = suite.file.path.parents[1]
    names = (
        name
        for pattern in suite.spec.logs.path
        for name in glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    )
    paths = {(folder / name).resolve() for name in names}
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("_"))


class Logs:
    """A file is searched for its days once, and again when it changes. `cache` keeps the result."""

    def __init__(self, suite: Suite, cache: Path) -> None:
        assert suite.spec.logs
        self.suite, self.spec = suite, suite.spec.logs
        self.id_name = suite.roles.get("id", "id")
        known = {}
        with suppress(FileNotFoundError):
            known = json.loads(cache.read_text(encoding="utf-8"))
        self.days: dict[str, dict[Path, Span]] = {}
        now = {}
        for path in log_files(suite):
            with reading(path):
                key = digest(
                    str(path),
                    path.stat().st_size,
                    path.stat().st_mtime_ns,
                    self.spec.time,
                    self.id_name,
                )
            now[key] = known[key] if key in known else self._search(path)
            for day, span in now[key].items():
                self.days.setdefault(day, {})[path] = Span(*span)
        if now != known:
            write_text(cache, json.dumps(now))

    def _day_of(self, path: Path, line: int, record: dict[str, Any]) -> tuple[str, str]:
        """The row's day, and its time."""
        if (value := _field(record, self.spec.time)) is _ABSENT:
            missing = unknown("column", self.spec.time, record)
            raise InputError(f"{label(path)}:{line}: {missing} (`logs: {{time: NAME}}` picks one)")
        try:
            moment = moment_of(value).isoformat()
            return moment[:10], moment
        except (ValueError, OverflowError):
            raise InputError(
                f"{label(path)}:{line}: the time {str(value)[:40]!r} is neither ISO 8601, as in "
                "2027-01-31T14:05:00Z, nor a count since 1970, of this century"
            ) from None

    def _search(self, path: Path) -> dict[str, list[int]]:
        spans: dict[str, list[int]] = {}
        for line, record in _records(path):
            day, moment = self._day_of(path, line, record)
            span = spans.setdefault(day, [line, line, 0])
            span[1:] = (
                line,
                zlib.crc32(f"{moment}{_field(record, self.id_name)}".encode(), span[2]),
            )
        return spans

    def checksums(self, day: str) -> set[int]:
        """A new one means new rows. Renaming or compressing a file changes none."""
        return {span.checksum for span in self.days.get(day, {}).values()}

    def _content_id(self, record: dict[str, Any], moment: str) -> str:
        """The same for a row in JSONL and in Parquet, where its time is typed and nulls appear."""
        time = _field(record, self.spec.time)
        return digest(moment, {k: v for k, v in record.items() if v is not None and v is not time})

    def _sampled(self, day: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each row with its id and time. The id alone decides whether a row is in the sample."""
        name, rate = self.id_name, self.spec.sample_rate
        for path, span in self.days.get(day, {}).items():
            for line, record in _records(path, span.first, span.last):
                own, moment = self._day_of(path, line, record)
                if own != day:
                    continue
                given = _field(record, name)
                if given in (None, "") or (given is _ABSENT and "id" in self.suite.roles):
                    raise InputError(f"{label(path)}:{line}: this row has no {name}")
                row_id = (
                    self._content_id(record, moment) if given is _ABSENT else str(given).strip()
                )
                if rate == 1 or _draw(self.spec.seed, row_id) < rate:
                    yield (
                        row_id,
                        moment,
                        record if given is not _ABSENT else record | {"id": row_id},
                    )

    def read(self, day: str) -> Cases | None:
        """A row that was delivered twice counts once."""
        rows, frames, marks = self._sampled(day), [], []
        while chunk := list(islice(rows, CHUNK)):
            try:
                frames.append(cells_of([record for *_, record in chunk]))
            except RecordError as error:
                raise InputError(f"{day}, the row {chunk[error.index][0]!r}: {error}") from None
            marks.append(pl.DataFrame([row[:2] for row in chunk], ["id", "time"], orient="row"))
        if not frames:
            return None
        seen, cells = pl.concat(marks), pl.concat(frames, how="diagonal")
        path = next(iter(self.days[day]))
        if not (first := seen["id"].is_first_distinct()).all():
            if len(shared := seen.unique().filter(pl.col("id").is_duplicated())):
                raise InputError(
                    f"{label(path)}: rows of different times have the id {shared['id'].min()!r}. "
                    "Name a column that is each request's own with `columns: {id: NAME}`."
                )
            cells = cells.filter(first)
        return cases_from(
            Table(path, cells, pl.int_range(len(cells), eager=True)), self.suite.roles
        )


def _draw(seed: int, row_id: str) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {row_id}".encode()).digest()[:7]) / 2**56
