"""Find all that the lake holds of the cases that a purge is for."""

import glob
import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from squer_assets.errors import InputError
from squer_assets.lake import erasure
from squer_assets.lake.answers import answer_stores
from squer_assets.lake.catalog import connect_to_parts
from squer_assets.lake.packs import compaction_lock
from squer_assets.lake.store import Lake, Row
from squer_assets.names import composed
from squer_assets.pipeline.snapshots import content_hashes
from squer_assets.project.cells import loose
from squer_assets.typed import typed_list

Database = duckdb.DuckDBPyConnection
_DISTINCTIVE = 16  # characters. Shorter text turns up by chance
_TEXTS = "input, reference, context, fields"
_CASE = f"suite, dataset_version, dataset_hash, case_id, {_TEXTS}"
# Older lakes have a trial's cases only in its JSONL file.
_TRIAL_CASES = f"""
    insert into trial_cases
    from read_json($files, format = 'newline_delimited', maximum_object_size = 1000000000,
        columns = {{{", ".join(f"{name}: 'text'" for name in _CASE.split(", "))}}})
"""
# Beside the cases that match: themselves in a day's other revisions, in other versions, harvested.
_CHOSEN = """
    create table chosen as
    select suite, dataset_hash, case_id from matching
    union
    select c.suite, c.dataset_hash, case_id from every_case as c
    join matching using (suite, dataset_version, case_id) where dataset_version like '%-%'
    union
    select c.suite, c.dataset_hash, c.case_id from every_case as c
    join matching as m on c.input is not distinct from m.input and case
        when m.dataset_version like '%-%'
            then c.case_id = m.suite || ':' || m.dataset_version || ':' || m.case_id
        else (c.suite, c.case_id) = (m.suite, m.case_id)
    end
"""
# A run that was never committed has no known cases, so any chosen id may be in it.
_SCOPED = """
    create table scoped as
    select suite, dataset_hash as scope, case_id from chosen
    union
    select r.suite, r.run_id, c.case_id
    from (select suite, run_id from outputs union select suite, run_id from requests) as r
    left join (select distinct run_id, dataset_hash from commits) as v using (run_id)
    join chosen as c on c.suite = r.suite and coalesce(c.dataset_hash = v.dataset_hash, true)
"""
# A reply goes if a chosen case asked for it, or if nothing shows that it is another case's.
_ANSWERS = """
    with asked as (
        select suite, run_id as scope, case_id, request_key from requests
        union all select suite, run_id, case_id, request_key from outputs
    ),
    own as (from asked semi join scoped using (suite, scope, case_id)),
    clear as (select scope from asked except select scope from own),
    stored as ({stored})
    select filename, request_key, true from stored semi join own using (request_key)
    union all
    select filename, request_key, false
    from (from stored where paid_by <> '' and split_part(paid_by, ' ', 1) not in (from clear))
    anti join asked using (request_key)
"""
_STORED = {
    "answers/*/*.parquet": "from read_parquet($files, filename = true, hive_partitioning = false)",
    # A batch that a killed run has left would bring its answers after the purge.
    "answers/*/batches/*.json": """select filename, unnest(keys) as request_key, '?' as paid_by
        from read_json($files, filename = true, hive_partitioning = false,
            columns = {keys: 'text[]'})""",
}


@dataclass(frozen=True)
class Traces:
    chosen: list[tuple[str, str, str]]  # suite, dataset hash and id
    ids: dict[str, dict[str, set[str]]]  # by suite, and by dataset hash or run
    tombstones: list[Row]
    counts: dict[str, int]  # rows with text, by table
    answers: dict[Path, set[str]]  # in the reuse store: request keys by file
    untraced: int  # of those, how many are only not known to be other cases'
    names: dict[str, dict[str, str]]  # by suite: slices and classes that no other case has
    texts: list[str]
    related: list[tuple[str, str, str]]  # cases that are left, with the same input or id


def _of(table: str, join: str = "semi") -> str:
    """A table's rows of the chosen cases; or with `anti`, of the others."""
    scope = erasure.scope_of("cases" if table == "every_case" else table)
    rows = f"(select *, {scope} as scope from {table})"
    return f"from {rows} {join} join scoped using (suite, scope, case_id)"


def _in_each_spelling(db: Database) -> duckdb.Expression:
    """`fields`, where a value of `Customer` is also one of `customer`, if the lake has both."""
    call, constant = duckdb.FunctionExpression, duckdb.ConstantExpression
    found = db.sql("select distinct unnest(json_keys(fields)) from every_case").fetchall()
    fields, members = duckdb.ColumnExpression("fields"), []
    for _, group in groupby(sorted((name for (name,) in found), key=loose), loose):
        spellings = list(group)
        paths = (constant("/" + name.replace("~", "~0").replace("/", "~1")) for name in spellings)
        values = [call("nullif", call("json_extract", fields, p), constant("null")) for p in paths]
        for name, own in zip(spellings, values, strict=True) if len(spellings) > 1 else ():
            members += [constant(name), duckdb.CoalesceOperator(own, *values)]
    return call("json_merge_patch", fields, call("json_object", *members)) if members else fields


def _choose(db: Database, lake: Lake, where: str, unfinished: list[list[str]]) -> None:
    trials = db.sql("select distinct results_path from commits where is_trial").fetchall()
    db.execute(f"create table trial_cases as select {_CASE} from cases limit 0")
    if trials:
        db.execute(_TRIAL_CASES, {"files": [glob.escape(str(lake.root / p)) for (p,) in trials]})
    db.execute(
        f"create view every_case as select * replace (fields::json as fields) from "
        f"(select {_CASE} from cases union all from trial_cases) where fields is not null"
    )
    others = duckdb.StarExpression(exclude=["fields"])
    cases = db.view("every_case").select(others, _in_each_spelling(db).alias("fields"))
    try:
        cases.filter(where).create("matching")
    except duckdb.Error as error:
        raise InputError(f"--where is a condition on the columns of `cases`: {error}") from None
    db.execute(_CHOSEN)
    if unfinished:
        db.executemany("insert into chosen values (?, ?, ?)", unfinished)
    db.execute(_SCOPED)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield from (value.strip(), composed(value).strip())
        # A list or an object, as a role's column, a spreadsheet or a slice's name holds it.
        if value.lstrip().startswith(("[", "{")):
            cell = f"[{value}]" if value.lstrip()[0] == "{" else value
            if isinstance(items := typed_list(cell), list):
                yield from _leaves(items)
    elif value is not None:
        yield json.dumps(value)


def _values(*texts: Any) -> set[str]:
    return set(_leaves([*texts[:-1], json.loads(texts[-1])]))


def _own_names(db: Database, suites: set[str], values: set[str]) -> Iterator[tuple[str, str]]:
    sliced = " union ".join(f"select suite, slice_value from {t}" for t in erasure.SLICED_TABLES)
    for suite, name in db.sql(sliced).fetchall():
        for value in values.intersection(_leaves(name)) if suite in suites else ():
            others = db.cursor().execute(
                f"select {_TEXTS} {_of('every_case', 'anti')} where suite = $1 and ("
                "contains(nfc_normalize(fields), $2) or $3 in (input, reference, context))",
                [suite, json.dumps(value, ensure_ascii=False)[1:-1], value],
            )
            if not any(value in _values(*row) for row in iter(others.fetchone, None)):
                yield suite, name
    having = "select 1 {} where suite = d.suite and contains(lower(reference), lower(d.name))"
    yield from db.sql(
        "from (select distinct suite, row ->> 'class' as name from details where kind = 'classes') "
        f"as d where exists ({having.format(_of('every_case'))}) "
        f"and not exists ({having.format(_of('every_case', 'anti'))})"
    ).fetchall()


def find(lake: Lake, where: str, unfinished: list[list[str]]) -> Traces:
    """`unfinished` is what an interrupted purge had chosen."""
    with compaction_lock(lake.root), connect_to_parts(lake.root) as db:  # so that no file goes
        _choose(db, lake, where, unfinished)
        ids: dict[str, dict[str, set[str]]] = {}
        for suite, scope, case_id in db.sql("from scoped").fetchall():
            ids.setdefault(suite, {}).setdefault(scope, set()).add(case_id)
        own, others = _of("every_case"), _of("every_case", "anti")
        is_shared = (
            f"coalesce((suite, input) in (select (suite, input) {others}), true) or input is null"
        )
        found = db.sql(f"select distinct {_CASE}, {is_shared} as is_shared {own}")
        cases = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
        values = {v for case in cases for v in _values(*map(case.get, _TEXTS.split(", ")))}
        names: dict[str, dict[str, str]] = {}
        for suite, name in _own_names(db, set(ids), values - {"all"}):
            names.setdefault(suite, {})[name] = f"purged-{uuid.uuid4().hex[:8]}"
        for table, column in (("outputs", "output"), ("outputs", "error"), ("scores", "reason")):
            only = f"select {column} {_of(table)} except select {column} {_of(table, 'anti')}"
            values |= {text for (text,) in db.sql(only).fetchall() if text}
        # What other cases have too, such as a model's name, is not this customer's.
        only = f"select unnest($1::text[]) except select unnest(fields ->> '$.*') {others}"
        distinctive = [value for value in values if len(value) >= _DISTINCTIVE]
        texts = [text for (text,) in db.execute(only, [distinctive]).fetchall()]
        answers, untraced = _answers(db, lake, texts) if ids else ({}, 0)
        counts = {
            table: db.sql(f"select count(coalesce({', '.join(text)})) {_of(table)}").fetchall()[0][
                0
            ]
            for table, text in erasure.TEXT_COLUMNS.items()
        }
        related = db.sql(
            f"select distinct suite, dataset_version, case_id {others} "
            f"where input in (select input {own}) or (dataset_version not like '%-%' "
            "and (suite, case_id) in (select (suite, case_id) from chosen)) order by all"
        ).fetchall()
        chosen = db.sql("select distinct * from chosen").fetchall()
    tombstones = [
        {name: case[name] for name in ("suite", "dataset_version", "case_id")}
        | {"content": content_hashes(case)[case["is_shared"]]}
        for case in cases
    ]
    return Traces(chosen, ids, tombstones, counts, answers, untraced, names, texts, related)


def _answers(db: Database, lake: Lake, texts: list[str]) -> tuple[dict[Path, set[str]], int]:
    for store in answer_stores(lake):
        store.fold_journals()
    rows, found = [], dict[Path, set[str]]()
    for pattern, stored in _STORED.items():
        if names := [glob.escape(str(path)) for path in lake.root.glob(pattern)]:
            rows += db.execute(_ANSWERS.format(stored=stored), {"files": names}).fetchall()
    # Learned scores, and judgements made outside a suite, belong to no run.
    if files := list(lake.root.glob("answers/*/*.parquet")):
        unowned = pl.scan_parquet(files, glob=False, include_file_paths="file").filter(paid_by="")
        said = pl.concat_str("output", "data", "reasoning", ignore_nulls=True)
        quoting = unowned.filter(said.str.contains_any(pl.lit(texts, pl.List(pl.String))))
        rows += quoting.select("file", "request_key", True).collect().rows()
    for file, key, _ in rows:
        found.setdefault(Path(file), set()).add(key)
    return found, sum(not is_traced for *_, is_traced in rows)
