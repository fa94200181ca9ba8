"""The project's dbt_like_sql/ folder: each .sql file is a view, and `ref()` links them."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import duckdb

from squer_assets.errors import InputError, unknown
from squer_assets.starter import own_or_starter
from squer_assets.yamlfile import label, reading

LAKE_VIEWS = (
    "runs",
    "cases",
    "outputs",
    "scores",
    "scores_history",
    "slices",
    "comparisons",
    "edited_cases",
    "drift",
    "online_results",
    "tombstones",
    "steps",
    "labels",
    "judge_agreement",
    "corrected_scores",
    "details",
    "pr_curves",
    "thresholds",
    "reliability_bins",
    "class_scores",
)
_REF = re.compile(r"""\{\{\s*ref\(\s*['"]([^'"]+)['"]\s*\)\s*\}\}""")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlModels:
    def __init__(self, root: Path) -> None:
        self.folder = own_or_starter(root, "dbt_like_sql")
        self.paths: dict[str, Path] = {}
        self.sources: dict[str, str] = {}
        self.problems: dict[str, str] = {}
        for path in sorted(self.folder.rglob("[!.]*.sql")):
            name = path.stem
            try:
                if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                    raise InputError(f"{label(path)}: name it with a-z, 0-9 and _")
                if name in (*LAKE_VIEWS, *self.paths):
                    raise InputError(f"{label(path)}: there is already a view named {name}")
                with reading(path):
                    self.sources[name] = path.read_text(encoding="utf-8-sig")
                self.paths[name] = path
            except InputError as error:
                self.problems[path.name] = str(error)
        self.order = self._sort()

    def refs(self, name: str) -> list[str]:
        return sorted(set(_REF.findall(_COMMENT.sub("", self.sources[name]))))

    def _sort(self) -> list[str]:
        """The models, each after those that it reads. Those in a cycle are left out."""
        graph = {name: self.refs(name) for name in self.sources}
        while True:
            try:
                return [name for name in TopologicalSorter(graph).static_order() if name in graph]
            except CycleError as error:
                for name in set(cycle := error.args[1]):
                    del graph[name]
                    self.problems[name] = f"{label(self.paths[name])}: a cycle: {' > '.join(cycle)}"

    def create_views(self, connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
        """Create each view that can be, and return why the others cannot."""
        problems = dict(self.problems)
        for name in self.order:
            try:
                for ref in self.refs(name):
                    if ref in problems:
                        raise InputError(f"it reads {ref}, which is broken")
                    if ref not in (*LAKE_VIEWS, *self.sources):
                        raise InputError(unknown("model", ref, [*LAKE_VIEWS, *self.sources]))
                query = _REF.sub(lambda ref: quoted(ref[1]), self.sources[name])
                if len(connection.extract_statements(query)) != 1:
                    raise InputError("a model is one select statement")
                connection.execute(f"create view {quoted(name)} as {query}")
            except (InputError, duckdb.Error) as error:
                problems[name] = f"{label(self.paths[name])}: {error}"
        return problems
