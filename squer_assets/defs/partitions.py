"""The grid: `suite@version` by model."""

from collections.abc import Iterable

import dagster as dg
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from squer_assets.errors import InputError
from squer_assets.project import Project

EVAL_SETS = dg.DynamicPartitionsDefinition(name="eval_sets")
MODELS = dg.DynamicPartitionsDefinition(name="models")
CELLS = dg.MultiPartitionsDefinition({"eval_set": EVAL_SETS, "model": MODELS})


def cell_key(eval_set: str, model: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"eval_set": eval_set, "model": model})


# Dagster looks for a key and then inserts it, and another process may come in between.
@retry(retry=retry_if_exception_type(IntegrityError), stop=stop_after_attempt(5), reraise=True)
def register(instance: dg.DagsterInstance, cells: Iterable[tuple[str, str]]) -> None:
    for name, keys in zip(("eval_sets", "models"), zip(*cells, strict=True), strict=False):
        instance.add_dynamic_partitions(name, list(dict.fromkeys(keys)))


def listed_cells(project: Project) -> list[tuple[str, str]]:
    """The cells that the valid suites list."""
    cells = []
    for name in project.suite_paths:
        try:
            spec = project.suite(name).spec
        except InputError:
            continue  # the sensor shows why
        cells += [(f"{name}@{spec.version}", model) for model in spec.models]
    return cells
