"""Take purged text out of Dagster's storage, where error messages and slices' names end up."""

import json
from collections.abc import Mapping
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from squer_assets.defs.instance import dagster_home, open_instance
from squer_assets.text import escaped

_COLUMNS = {
    "event_logs": ["event"],
    "asset_keys": ["last_materialization"],
    "asset_check_executions": ["evaluation_event"],
    "job_ticks": ["tick_body"],
}


def scrub(root: Path, texts: list[str], slice_names: Mapping[str, str]) -> None:
    plain = dict.fromkeys(texts, "(purged)")
    changes = plain | {escaped(text): new for text, new in plain.items()}
    for old, new in slice_names.items():  # a name may be short, so its surroundings count too
        changes |= {f" = {escaped(old)}{end}": f" = {new}{end}" for end in (" |", " (", "\\:", ",")}
        changes |= {f" = {old}{end}": f" = {new}{end}" for end in (" (", ":")}
        if len(old) > 100:  # it may be shown cut short
            changes[escaped(old[:100])] = changes[old[:100]] = new
    stored = {
        json.dumps(old, ensure_ascii=is_ascii)[1:-1]: json.dumps(new)[1:-1]
        for old, new in sorted(changes.items(), key=lambda change: -len(change[0]))
        for is_ascii in (True, False)
    }
    with open_instance(root) as instance, instance.event_log_storage.index_connection() as db:  # type: ignore[attr-defined]
        if db.dialect.name != "sqlite":
            return _replace(db, stored)
    for path in dagster_home(root).rglob("*.db"):
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60}
        )
        with engine.begin() as db:
            _replace(db, stored)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.execute(sa.text("vacuum"))  # freed pages, and the log, still hold the old text
            db.execute(sa.text("pragma wal_checkpoint(truncate)"))
        engine.dispose()


def _replace(db: sa.Connection, changes: Mapping[str, str]) -> None:
    for name in sa.inspect(db).get_table_names() if changes else ():
        for column in _COLUMNS.get(name, ()):
            table, last = sa.table(name, sa.column("id"), sa.column(column)), -1
            page = sa.select(table).order_by(table.c.id).limit(20_000)
            while rows := db.execute(page.where(table.c.id > last)).all():
                before = pl.Series([text for _, text in rows], dtype=pl.String)
                after = before.str.replace_many(changes, leftmost=True)
                for place in (before != after).arg_true():
                    row = sa.update(table).where(table.c.id == rows[place].id)
                    db.execute(row.values({column: after[place]}))
                last = rows[-1].id
