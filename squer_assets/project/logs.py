"""Logged traffic: which days a suite's files hold, and the sampled rows of one day."""

import glob
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from squer_assets.errors import InputError, SquerError, unknown
from squer_assets.files import write_text
from squer_assets.hashing import digest
from squer_assets.project.cases import Cases, cases_from
from squer_assets.project.cells import CHUNK, RecordError, cells_of, loose
from squer_assets.project.suite import Suite
from squer_assets.project.tables import Table, json_record, open_lines
from squer_assets.yamlfile import label, reading

_ABSENT = ...  # no such column, as against a null in it
_ZONE = re.compile(r" ?([+-]\d\d:?\d\d)( [A-Z]+|\[.+\])?$| UTC$")  # Go and Java add its name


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
        text = value.strip().replace("/", "-")
        if " " in text or "[" in text:  # the search takes longer than all the rest
            text = _ZONE.sub(r"\1", text)
        is_count = len(text) > 8 and text.replace(".", "", 1).isdecimal()
        value = float(text) if is_count else datetime.fromisoformat(text)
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


def _log_files(suite: Suite) -> list[Path]:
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
        for path in _log_files(suite):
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
            span[1:] = line, _checksum(span[2], moment, _field(record, self.id_name))
        return spans

    def checksums(self, day: str) -> set[int]:
        """A new one means new rows. Renaming or compressing a file changes none."""
        return {span.checksum for span in self.days.get(day, {}).values()}

    def _content_id(self, record: dict[str, Any], moment: str) -> str:
        """The same for a row in JSONL and in Parquet, where its time is typed and nulls appear."""
        time = _field(record, self.spec.time)
        return digest(moment, {k: v for k, v in record.items() if v is not None and v is not time})

    def _rows(self, path: Path, day: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """The day's rows in a file, each with its id and time."""
        span, checksum = self.days[day][path], 0
        for line, record in _records(path, span.first, span.last):
            own, moment = self._day_of(path, line, record)
            if own != day:
                continue
            given = _field(record, self.id_name)
            checksum = _checksum(checksum, moment, given)
            if given is _ABSENT and "id" not in self.suite.roles:
                given = self._content_id(record, moment)
                record = record | {"id": given}
            elif isinstance(given, float) and given.is_integer():  # as pandas may export it
                given = int(given)
            if given in (None, _ABSENT) or not (row_id := str(given).strip()):
                raise InputError(f"{label(path)}:{line}: this row has no {self.id_name}")
            yield row_id, moment, record
        if checksum != span.checksum:
            raise SquerError(
                f"{label(path)} was rotated or rewritten while it was read. Try again."
            )

    def _mark(self, moment: str, record: dict[str, Any]) -> int:
        """What all deliveries of a row share, whatever their files make of its other columns."""
        texts = (
            _field(record, n) for n in (self.suite.roles.get("input", "input"), self.spec.output)
        )
        return hash((moment, *(text for text in texts if isinstance(text, str))))

    def read(self, day: str) -> Cases | None:
        """A row's id alone decides whether it is in the sample. Delivered twice, it counts once."""
        paths, rate, frames, marks = list(self.days.get(day, ())), self.spec.sample_rate, [], []
        rows = (row for path in paths for row in self._rows(path, day))
        sampled = (row for row in rows if rate == 1 or _draw(self.spec.seed, row[0]) < rate)
        while chunk := list(islice(sampled, CHUNK)):
            ids, moments, records = zip(*chunk, strict=True)
            try:
                frames.append(cells_of(records))
            except RecordError as error:
                raise InputError(f"{day}, the row {ids[error.index]!r}: {error}") from None
            marks.append(pl.DataFrame({"id": ids, "mark": list(map(self._mark, moments, records))}))
        if not frames:
            return None
        seen, cells = pl.concat(marks), spelled_alike(pl.concat(frames, how="diagonal"))
        if not (first := seen["id"].is_first_distinct()).all():
            if len(shared := seen.unique().filter(pl.col("id").is_duplicated())):
                raise InputError(
                    f"{day}: rows that differ in time, input or answer have the id "
                    f"{shared['id'].min()!r}. Name a column that is each request's own with "
                    "`columns: {id: NAME}`."
                )
            cells = cells.filter(first)
        table = Table(paths[0], cells, pl.int_range(len(cells), eager=True))
        return cases_from(table, self.suite.roles)


def spelled_alike(cells: pl.DataFrame) -> pl.DataFrame:
    """`Language` in some rows and `language` in the others are one column: logs are not edited."""
    columns: dict[str, pl.Series] = {}
    spellings: dict[str, str] = {}
    for own in cells:
        first = columns.get(spellings.setdefault(loose(own.name), own.name))
        if first is not None and (first.is_null() | own.is_null()).all():
            own = first.fill_null(own)
        columns[own.name] = own
    return pl.DataFrame(columns)


def _checksum(before: int, moment: str, row_id: Any) -> int:
    return zlib.crc32(f"{moment}{row_id}".encode(), before)


def _draw(seed: int, row_id: str) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {row_id}".encode()).digest()[:7]) / 2**56
