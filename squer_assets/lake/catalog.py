"""catalog.duckdb: views over the lake's files, and nothing else."""

import glob
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import duckdb

from squer_assets.files import replacing
from squer_assets.hashing import digest
from squer_assets.lake.layout import FOLDER, TABLES, check_format
from squer_assets.lake.packs import (
    GRACE_SECONDS,
    PACKS,
    Generation,
    compaction_lock,
    current_generation,
    sweep,
)
from squer_assets.lake.sql_models import SqlModels
from squer_assets.starter import project_root

_AHEAD = 50  # packs that could be written while a query lists its files, and are not yet published
# DuckDB would judge a table by its first file, which is empty, and build joins on the wrong side.
_ROWS = {"scores": 10**8, "outputs": 10**7, "cases": 10**6, "slices": 10**5, "comparisons": 10**5}


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _source(lake: Path, table: str, known: Generation) -> str:
    """A table's rows, each from one file, by whichever generation is the newest at query time.

    What `known` has retired is also named outright. DuckDB then never opens those files, so they
    can be deleted under a running query. The generation is listed before the files that it names.
    """
    folder, root, own = glob.escape(str(lake)), _literal(f"{lake}/"), f"{table}/"
    gone = sorted(name.removeprefix(own) for name in known.retired if name.startswith(own))
    return f"""(
        with newest as (
            select coalesce(max(number), {known.number}) as n, arg_max(retired, number) as retired
            from read_json({_literal(f"{folder}/packs/*.json")}, filename = true,
                hive_partitioning = false, columns = {{number: 'bigint', retired: 'varchar[]'}})
            where filename > {root} || '{known.file("json")}'
        ),
        ignored as materialized (
            select {root} || unnest(list_concat(retired, list_transform(range(n + 1, n + {_AHEAD}),
                lambda next: printf('{own}{PACKS}/%08d.parquet', next)))) as filename
            from newest
        )
        select f.* exclude (filename)
        from (select count(*) from ignored) as listed_first,
        read_parquet({_literal(f"{folder}/{own}*/*.parquet")}, filename = true,
            hive_partitioning = false, explicit_cardinality = {_ROWS.get(table, 10_000)}) as f
        anti join ignored using (filename)
        -- DuckDB takes a long IN list apart again for each file, and a text it does not.
        where not contains(
            {_literal("".join(f"|{name}" for name in gone))},
            '|' || filename[{len(f"{lake}/{own}") + 1}:]
        )
    )"""


def _open_copy(catalog: Path) -> duckdb.DuckDBPyConnection:
    """Another client may hold the catalog itself open for writing, which locks out readers."""
    with tempfile.TemporaryDirectory() as folder:
        connection = duckdb.connect(
            shutil.copy(catalog, Path(folder, "lake.duckdb")), read_only=True
        )
    connection.execute("set temp_directory = ?", [f"{tempfile.gettempdir()}/{Path(folder).name}"])
    return connection


def _build(catalog: Path, views: str, models: SqlModels, signature: str) -> None:
    with replacing(catalog) as scratch:
        config: dict[str, str | bool | int | float | list[str]]
        config = {"storage_compatibility_version": "v1.0.0"}
        with duckdb.connect(scratch, config=config) as connection:
            connection.execute("begin")
            connection.execute(views)
            connection.execute("commit")
            problems = models.create_views(connection)
            listed = ", ".join(f"[{_literal(k)}, {_literal(v)}]" for k, v in problems.items())
            connection.execute(
                f"create view _catalog as select {_literal(signature)} as signature, "
                f"[{listed}]::varchar[][] as problems"
            )


def connect(project: Path | str = ".") -> duckdb.DuckDBPyConnection:
    """A read-only connection to the lake's views, which neither blocks runs nor waits for them.

    The catalog is rebuilt first if a view has changed or the project has moved.
    """
    root = project_root(project)
    lake = (root / FOLDER).resolve()  # machines that share a lake link to it
    if not check_format(lake):
        from squer_assets.lake.store import Lake  # Polars is slow to import, and rarely needed here

        Lake(root).create()
    with suppress(OSError), compaction_lock(lake, wait=False):
        sweep(lake, time.time() - GRACE_SECONDS)  # listing retired files slows each query
    generation = current_generation(lake)
    sources = {table: _source(lake, table, generation) for table in TABLES}
    views = Path(__file__).with_name("views.sql").read_text().format(table="{table}", **sources)
    models = SqlModels(root)
    signature = digest(views, models.sources, models.problems)
    catalog = lake / "catalog.duckdb"
    try:
        connection = _open_copy(catalog)
        if connection.sql("select signature from _catalog").fetchall() == [(signature,)]:
            return connection
        connection.close()
    except (FileNotFoundError, duckdb.Error):
        pass  # it holds only views, so a missing or damaged one is simply made again
    _build(catalog, views, models, signature)
    return _open_copy(catalog)


def connect_to_parts(lake: Path) -> duckdb.DuckDBPyConnection:
    """A scratch database with a view of each table's stored rows, committed or not."""
    connection = duckdb.connect(config={"temp_directory": str(lake / "work" / "spill")})
    generation = current_generation(lake)
    for table in TABLES:
        connection.execute(f"create view {table} as from {_source(lake, table, generation)}")
    return connection


def view_columns(connection: duckdb.DuckDBPyConnection) -> dict[str, dict[str, str]]:
    """Each view's columns, with their types."""
    columns: dict[str, dict[str, str]] = {}
    query = "select table_name, column_name, data_type from duckdb_columns() where not internal"
    for view, name, kind in connection.execute(f"{query} order by column_index").fetchall():
        columns.setdefault(view, {})[name] = kind
    return columns


def broken_models(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """The SQL models that have no view, each with the reason."""
    return dict(connection.sql("select problems from _catalog").fetchall()[0][0])
