"""`squer init`: copy the starter project, or build one around the user's own file."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from squer_assets.errors import InputError
from squer_assets.project.cases import cases_from
from squer_assets.project.cells import loose
from squer_assets.project.models import Models
from squer_assets.project.tables import Table, read_table
from squer_assets.starter import starter_path
from squer_assets.yamlfile import label

_SHARED = ("dbt_like_sql", "workspace.yaml", "dagster.yaml")
_EXAMPLE = ("datasets", "providers", "metrics")
_IGNORED = ("lakehouse", ".env", ".tmp_dagster_home_*/", "__pycache__/")
_USUAL_NAMES = {
    "id": "id case_id ticket_id task_id question_id",
    "input": "input question prompt query instruction problem message text body",
    "reference": "reference ground_truth expected expected_output expected_answer ideal gold "
    "target answer answers label",
    "context": "context contexts passage",
    "output": "output prediction response completion model_output actual_output score",
}


def init(root: Path, source: Path | None, models: Sequence[str], roles: Mapping[str, str]) -> str:
    """Returns what was made. Nothing that exists is overwritten."""
    if source:
        made = _suite_from(root, source, list(models), dict(roles))
    elif models or roles:
        raise InputError("--model, --input and --reference go with --from FILE")
    elif any(root.glob("datasets/*.y*ml")):
        if not (added := _copy(root, _SHARED)):
            raise InputError(f"{root} is already a project. `squer init --from FILE` adds a suite.")
        made = f"the starter's files that this project lacked: {', '.join(added)}"
    else:
        _copy(root, _EXAMPLE)
        made = "an example suite, with answers recorded from two small models"
    _copy(root, _SHARED)
    ignore = root / ".gitignore"
    text = ignore.read_text(encoding="utf-8") if ignore.exists() else ""
    if missing := [line for line in _IGNORED if line not in text.splitlines()]:
        with ignore.open("a", encoding="utf-8") as file:
            file.write("\n" * (text[-1:] not in ("", "\n")) + "\n".join(missing) + "\n")
    return made


def _copy(root: Path, names: Sequence[str]) -> list[str]:
    added = []
    for name in names:
        start = starter_path(name)
        for path in (start, *start.rglob("*")):
            target = root / name / path.relative_to(start)
            if path.is_file() and path.suffix not in (".lock", ".pyc") and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
                added.append(target.name)
    return added


def _suite_from(root: Path, source: Path, models: list[str], given: dict[str, str]) -> str:
    table = read_table(source, [*" ".join(_USUAL_NAMES.values()).split(), *given.values()])
    roles = _guess_roles(table, given)
    answers = roles.pop("output", None)
    if (models and "input" not in roles) or (not models and not answers):
        need = "--input COLUMN" if models else "--model, as in --model openai:gpt-5.5"
        columns = ", ".join(table.cells.columns)
        raise InputError(f"{label(source)} has the columns {columns}. Add {need}.")
    cases = cases_from(table, roles)
    known = Models(root)
    for model in models:
        known.check_known(model)
    name = re.sub(r"\W+", "_", source.stem).strip("_") or "suite"
    files: dict[Path, Any] = {}
    if answers:
        models.insert(0, f"{name}_recorded")
        files[root / "providers" / f"{name}.yaml"] = {
            models[0]: {"provider": "recorded", "column": answers}
        }
    metrics = ["exact_match", "token_f1"]
    if answers and loose(answers) == "score":
        metrics = ["pr_auc", "roc_auc", "precision", "recall"]
    few_values = range(2, min(12, len(cases) // 3) + 1)
    extras = cases.cells.drop(*_USUAL_NAMES, answers or "id", strict=False)
    suite = {
        "version": "1.0.0",
        "cases": source.name,
        "columns": {role: column for role, column in roles.items() if loose(column) != role},
        "prompt": "{{ context }}\n\n{{ input }}" if {"input", "context"} <= set(roles) else None,
        "models": models,
        "metrics": metrics if "reference" in roles else [],
        "slices": [cells.name for cells in extras if cells.n_unique() in few_values],
    }
    files[root / "datasets" / f"{name}.yaml"] = {
        k: v for k, v in suite.items() if v or k == "metrics"
    }
    copy = root / "datasets" / source.name
    is_in_place = copy.exists() and copy.samefile(source)
    if taken := [path for path in [*files, *[copy] * (not is_in_place)] if path.exists()]:
        raise InputError(f"{label(taken[0])} already exists")
    for folder in _EXAMPLE:
        (root / folder).mkdir(parents=True, exist_ok=True)
    if not is_in_place:
        shutil.copyfile(source, copy)
    for path, data in files.items():
        text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, allow_unicode=True)
        path.write_text(text, encoding="utf-8")
    found = ", ".join(f"{role} from {column!r}" for role, column in roles.items())
    advice = (
        "" if "reference" in roles else " No column looks like a reference, so it has no metrics."
    )
    return f"datasets/{name}.yaml: {len(cases):,} cases, {found}.{advice}".removesuffix(".")


def _guess_roles(table: Table, given: dict[str, str]) -> dict[str, str]:
    free = {loose(name): name for name in table.cells.columns}
    for column in given.values():
        free.pop(loose(column), None)
    roles = {}
    for role, names in _USUAL_NAMES.items():
        guess = next((free[name] for name in names.split() if name in free), None)
        if chosen := given.get(role) or guess:
            roles[role] = chosen
    return roles
