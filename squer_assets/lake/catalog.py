"""catalog.duckdb: views over the lake's files, and nothing else."""

import glob
import shutil
import tempfile
from pathlib import Path

import duckdb

from squer_assets.files import replacing
from squer_assets.hashing import digest
from squer_assets.lake.layout import FOLDER, TABLES, check_format
from squer_assets.lake.sql_models import SqlModels
from squer_assets.starter import project_root


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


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
    lake = root / FOLDER
    if not check_format(lake):
        from squer_assets.lake.store import Lake  # Polars is slow to import, and rarely needed here

        Lake(root).create()
    sources = {
        table: f"read_parquet({_literal(f'{glob.escape(str(lake))}/{table}/*/*.parquet')}, "
        "hive_partitioning = false)"
        for table in TABLES
    }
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


def broken_models(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """The SQL models that have no view, each with the reason."""
    return dict(connection.sql("select problems from _catalog").fetchall()[0][0])
