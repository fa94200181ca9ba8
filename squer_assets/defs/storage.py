"""Dagster's SQLite storage, on engines that are kept.

The stock classes make an engine, a connection and a compiled statement for each query, and a
database for each run. That is most of the time of a small run.
"""

import sys
import time
from functools import cached_property
from typing import Any

import sqlalchemy
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage
from dagster._core.storage.runs import SqliteRunStorage


def _engine(url: str) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
    # With a write-ahead log, NORMAL survives any crash of a process, and never corrupts.
    sqlalchemy.event.listen(
        engine, "connect", lambda db, _: db.execute("pragma synchronous=normal")
    )
    return engine


class _KeptEngine:
    _conn_string: str

    @cached_property
    def engine(self) -> sqlalchemy.Engine:
        return _engine(self._conn_string)

    def connect(self) -> Any:
        return self.engine.begin()

    _connect = connect


class EventLog(_KeptEngine, ConsolidatedSqliteEventLogStorage):
    _seen: tuple[int, set[tuple[str, str]]] = (0, set())

    @cached_property
    def _tables(self) -> set[str]:
        return set(sqlalchemy.inspect(self.engine).get_table_names())

    def has_table(self, table_name: str) -> bool:
        return table_name in self._tables or super().has_table(table_name)

    def has_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> bool:
        """A run asks this hundreds of times, so a yes is kept for up to a second."""
        if (now := int(time.monotonic())) != self._seen[0]:
            self._seen = now, set()
        key, seen = (partitions_def_name, partition_key), self._seen[1]
        if key not in seen and super().has_dynamic_partition(*key):
            seen.add(key)
        return key in seen


class Runs(_KeptEngine, SqliteRunStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "Runs":
        """The stock method makes the stock class, whatever `cls` is."""
        return cls.from_local(inst_data=inst_data, **config_value)


# The UI launches cells as a backfill, which Dagster's daemon looks for every 30 seconds. There is
# no setting for that, and this is the one module of ours that the daemon loads.
if _daemon := sys.modules.get("dagster._daemon.controller"):
    vars(_daemon)["DEFAULT_DAEMON_INTERVAL_SECONDS"] = 2
