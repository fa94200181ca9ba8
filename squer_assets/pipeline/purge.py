"""Find all that the lake holds of some cases, and remove their text."""

import glob
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from squer_assets.errors import InputError
from squer_assets.files import locked, write_text
from squer_assets.lake import erasure
from squer_assets.lake.answers import AnswerStore
from squer_assets.lake.catalog import connect_to_parts
from squer_assets.lake.store import Lake
from squer_assets.pipeline.eval_sets import content_hash
from squer_assets.project import Project
from squer_assets.project.logs import log_files
from squer_assets.project.references import references_path
from squer_assets.providers.recorded import Recorded

_DISTINCTIVE = 16  # characters. Shorter text turns up by chance
_CASE = "suite, dataset_version, dataset_hash, case_id, input, reference, context, fields"
_TRIAL_CASES = """
    from read_json($files, format = 'newline_delimited', maximum_object_size = 1000000000,
        columns = {suite: 'text', dataset_version: 'text', dataset_hash: 'text', case_id: 'text',
            input: 'text', reference: 'text', context: 'text', fields: 'text'})
"""
# A reply goes if a chosen case asked for it, or if nothing shows that it is another case's.
_ANSWERS = """
    with asked as (
        select suite, run_id, case_id, request_key from requests
        union all select suite, run_id, case_id, request_key from outputs
    ),
    own as (from asked semi join chosen using (suite, case_id)),
    clear as (select run_id from asked except select run_id from own),
    stored as (from read_parquet($files, filename = true, hive_partitioning = false))
    select filename, request_key, true from stored semi join own using (request_key)
    union all
    select filename, request_key, false
    from (from stored where paid_by <> '' and split_part(paid_by, ' ', 1) not in (from clear))
    anti join asked using (request_key)
"""


@dataclass(frozen=True)
class Purge:
    ids: dict[str, set[str]]  # by suite
    tombstones: list[dict[str, str | None]]
    counts: dict[str, int]  # rows with text, by table
    answers: dict[Path, set[str]]  # in the reuse store: request keys by file
    untraced: int  # of those, how many are only not known to be other cases'
    slice_names: dict[str, dict[str, str]]  # by suite: values that no other case has
    texts: list[str]
    twins: list[tuple[str, str]]  # other cases with the same input


@contextmanager
def alone(lake: Lake) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lake.work / "use.lock", wait=False))
        except BlockingIOError:
            raise InputError("A run is in progress. Purge when it has ended.") from None
        yield


def pending_path(lake: Lake) -> Path:
    """While it exists, a purge is unfinished. It holds the ids."""
    return lake.work / "purge.json"


def _choose(db: duckdb.DuckDBPyConnection, lake: Lake, where: str) -> None:
    """Make the table `chosen`. It takes in every version of a case, and its harvested copies."""
    trials = db.sql("select distinct results_path from commits where is_trial").fetchall()
    db.execute(f"create table trial_cases as select {_CASE} from cases limit 0")
    if files := [str(lake.root / path) for (path,) in trials]:
        db.execute(f"insert into trial_cases {_TRIAL_CASES}", {"files": _unglobbed(files)})
    db.execute(
        f"create view every_case as select * replace (fields::json as fields) from "
        f"(select {_CASE} from cases union all from trial_cases) where fields is not null"
    )
    try:
        db.view("every_case").filter(where).select("suite, case_id").distinct().create("chosen")
    except duckdb.Error as error:
        raise InputError(f"--where is a condition on the columns of `cases`: {error}") from None
    db.execute(
        "insert into chosen select distinct suite, case_id from every_case "
        "where case_id in (select suite || ':' || case_id from chosen)"
    )
    if pending_path(lake).exists():
        for suite, ids in json.loads(pending_path(lake).read_text()).items():
            db.execute("insert into chosen select ?, unnest(?)", [suite, ids])


def _unglobbed(paths: list[str]) -> list[str]:
    return [glob.escape(path) for path in paths]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value.strip() if isinstance(value, str) else json.dumps(value)


def _values(row: tuple[Any, ...]) -> set[str]:
    *roles, fields = row
    return set(_leaves([roles, json.loads(fields)]))


def find(lake: Lake, where: str) -> Purge:
    with connect_to_parts(lake.root) as db:
        _choose(db, lake, where)

        def of(table: str, join: str = "semi") -> str:
            return f"from {table} {join} join chosen using (suite, case_id)"

        texts = "input, reference, context, fields"
        cases = db.sql(f"select distinct suite, case_id, {texts} {of('every_case')}").fetchall()
        ids: dict[str, set[str]] = {}
        for suite, case_id in db.sql("from chosen").fetchall():
            ids.setdefault(suite, set()).add(case_id)
        values = {value for case in cases for value in _values(case[2:])}
        sliced = " union ".join(
            f"select suite, slice_value from {t}" for t in erasure.SLICED_TABLES
        )
        names: dict[str, dict[str, str]] = {}
        for suite, value in db.sql(sliced).fetchall():
            if suite in ids and value in values and value != "all":
                others = db.cursor().execute(
                    f"select {texts} {of('every_case', 'anti')} where suite = $1 and "
                    f"(contains(fields, $2) or $3 in (input, reference, context))",
                    [suite, json.dumps(value, ensure_ascii=False)[1:-1], value],
                )
                if not any(value in _values(row) for row in iter(others.fetchone, None)):
                    names.setdefault(suite, {})[value] = f"purged-{uuid.uuid4().hex[:8]}"
        for table, column in (("outputs", "output"), ("outputs", "error"), ("scores", "reason")):
            own = f"select {column} {of(table)} except select {column} {of(table, 'anti')}"
            values |= {text for (text,) in db.sql(own).fetchall() if text}
        needles = sorted(value for value in values if len(value) >= _DISTINCTIVE)
        answers, untraced = _answers(db, lake, needles)
        counts = {
            table: db.sql(f"select count(coalesce({', '.join(columns)})) {of(table)}").fetchall()[
                0
            ][0]
            for table, columns in erasure.TEXT_COLUMNS.items()
        }
        twins = db.sql(
            f"select distinct suite, case_id {of('every_case', 'anti')} "
            f"where input in (select input {of('every_case')}) order by all"
        ).fetchall()
    tombstones = [
        {"suite": suite, "case_id": case_id, "content": content_hash(*case)}
        for suite, case_id, *case in cases
    ]
    return Purge(ids, tombstones, counts, answers, untraced, names, needles, twins)


def _answers(
    db: duckdb.DuckDBPyConnection, lake: Lake, needles: list[str]
) -> tuple[dict[Path, set[str]], int]:
    for folder in lake.root.glob("answers/*"):
        AnswerStore(lake, folder.name).missing(pl.Series([], dtype=pl.String), None)  # journals
    found: dict[Path, set[str]] = {}
    if not (files := sorted(lake.root.glob("answers/*/*.parquet"))) or not len(db.table("chosen")):
        return found, 0
    rows = db.execute(_ANSWERS, {"files": _unglobbed(list(map(str, files)))}).fetchall()
    # Learned scores, and judgements made outside a suite, belong to no run.
    unowned = pl.scan_parquet(files, glob=False, include_file_paths="file").filter(paid_by="")
    quoting = unowned.filter(
        pl.coalesce("output", "data").str.contains_any(pl.lit(needles, pl.List(pl.String)))
    )
    for file, key, *_ in [*rows, *quoting.select("file", "request_key").collect().rows()]:
        found.setdefault(Path(file), set()).add(key)
    return found, sum(not is_traced for *_, is_traced in rows)


def carry_out(
    lake: Lake, purge: Purge, scrub: Callable[[list[str], Mapping[str, str]], None]
) -> None:
    """Each step needs what the later ones erase, so a purge that is killed can be run again."""
    write_text(pending_path(lake), json.dumps(purge.ids, default=list))
    for suite in purge.ids:
        own = [row for row in purge.tombstones if row["suite"] == suite]
        lake.write("tombstones", suite, uuid.uuid4().hex, own, purged_at=datetime.now(UTC))
    erasure.drop_leftovers(lake)
    scrub(purge.texts, {k: v for names in purge.slice_names.values() for k, v in names.items()})
    for path, keys in purge.answers.items():
        erasure.erase_answers(path, keys)
    for suite, names in purge.slice_names.items():
        erasure.rename_slices(lake, suite, names)
    for suite, ids in purge.ids.items():
        (lake.root / "reports" / f"{suite}.html").unlink(missing_ok=True)
        for table in erasure.TEXT_COLUMNS:
            erasure.erase_text(lake, table, suite, ids)
        for path in (lake.root / "runs" / suite).glob("*/results-*.jsonl"):
            erasure.erase_results(path, ids)
    pending_path(lake).unlink()


def source_files(project: Project, suites: list[str]) -> list[Path]:
    """The user's own files that these suites read, which a purge never edits."""
    paths = []
    for name in suites:
        with suppress(InputError):
            suite = project.suite(name)
            paths += log_files(suite) if suite.spec.logs else [suite.cases_path]
            paths += [suite.harvested_path, references_path(suite)]
            for model in suite.spec.models:
                if (
                    isinstance(provider := project.model(model).provider, Recorded)
                    and provider.path
                ):
                    paths.append(project.root / provider.path)
    return [path for path in dict.fromkeys(paths) if path.exists()]
