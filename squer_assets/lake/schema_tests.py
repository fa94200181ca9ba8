"""The schema tests of SQL models, from the YAML files beside them. The form is dbt's."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import duckdb
from pydantic import Field

from squer_assets.errors import InputError, SettingError, unknown
from squer_assets.lake.sql_models import SqlModels, quoted
from squer_assets.registry import Settings
from squer_assets.yamlfile import YamlFile


class Column(Settings):
    name: str
    description: str | None = None
    tests: list[str | dict[str, dict[str, Any]]] = Field(default_factory=list)


class Documented(Column):
    columns: list[Column] = Field(default_factory=list)


class SchemaFile(Settings):
    version: str | None = None
    models: list[Documented]


@dataclass(frozen=True)
class SchemaTest:
    name: str
    failures: str  # a query for the rows of `tested` that fail
    values: list[Any]

    def count(
        self, connection: duckdb.DuckDBPyConnection, model: str, scope: dict[str, list[str]]
    ) -> int:
        """The failing rows, among those that have the values in `scope`."""
        among = (  # DuckDB carries `=` across joins, and not `in`
            f"{name} = ?" if len(own) == 1 else f"{name} in ({', '.join('?' * len(own))})"
            for name, own in scope.items()
        )
        rows = f"select * from {quoted(model)} where {' and '.join(['true', *among])}"
        query = f"with tested as ({rows}) select count(*) from ({self.failures})"
        values = [*chain(*scope.values()), *self.values]
        return int(connection.execute(query, values).fetchall()[0][0])


def _test(spec: str | dict[str, dict[str, Any]], column: str | None) -> SchemaTest:
    kind, options = (spec, {}) if isinstance(spec, str) else next(iter(spec.items()), ("", {}))
    columns = [column] if column else options.get("columns", [])
    keys, values = ", ".join(map(quoted, columns)), list(options.get("values", []))
    target = str(options.get("to", "")).removeprefix("ref(").strip("'\")")
    conditions = {
        "not_null": f"where {keys} is null",
        "unique": f"group by {keys} having count(*) > 1",
        "accepted_values": f"where {keys} not in ({', '.join('?' * len(values))})",
        "relationships": f"where {keys} not in "
        f"(select {quoted(options.get('field', ''))} from {quoted(target)})",
        "expression": f"where not ({options.get('is_true')})",
    }
    if kind not in conditions:
        raise SettingError(unknown("test", kind, conditions))
    name = options.get("name") or "_".join([kind, *columns])
    safe = "".join(char if char.isascii() and char.isalnum() else "_" for char in str(name))
    return SchemaTest(safe, f"select 1 from tested {conditions[kind]}", values)


class Schemas:
    """Descriptions and tests by model. A broken file is listed in `problems`."""

    def __init__(self, models: SqlModels) -> None:
        self.described: dict[str, Documented] = {}
        self.tests: dict[str, dict[str, SchemaTest]] = {}
        self.problems: list[str] = []
        for path in sorted(models.folder.rglob("[!.]*.y*ml")):
            try:
                for entry, tests in self._read(YamlFile(path), models):
                    self.described[entry.name], self.tests[entry.name] = entry, tests
            except InputError as error:
                self.problems.append(str(error))

    @staticmethod
    def _read(
        file: YamlFile, models: SqlModels
    ) -> Iterator[tuple[Documented, dict[str, SchemaTest]]]:
        with file.at():
            entries = SchemaFile.parse(file.data).models
        for index, entry in enumerate(entries):
            with file.at("models", index):
                if entry.name not in models.sources:
                    raise InputError(unknown("model", entry.name, models.sources))
                tests: dict[str, SchemaTest] = {}
                for test in [
                    *(_test(spec, None) for spec in entry.tests),
                    *(
                        _test(spec, column.name)
                        for column in entry.columns
                        for spec in column.tests
                    ),
                ]:
                    if tests.setdefault(test.name, test) is not test:
                        raise InputError(f"two tests are named {test.name}; give one a `name`")
            yield entry, tests
