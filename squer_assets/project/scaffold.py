"""`squer init`: copy the starter project, or build one around the user's own file."""

import filecmp
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from squer_assets.errors import InputError, unknown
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
    "target correct_answer gold_answer reference_answer true_answer answer answers "
    "correct_label gold_label true_label label",
    "context": "context contexts passage",
    "output": "output prediction response completion model_output actual_output score",
}
_TELLING_WORDS = {
    "reference": "reference expected correct gold truth ideal",
    "input": "input question prompt query instruction message",
}


def init(
    root: Path, source: Path | None, models: Sequence[str], roles: Mapping[str, str]
) -> tuple[str, bool]:
    """Returns what was made, and whether it has metrics. Nothing that exists is overwritten."""
    has_metrics = True
    if source:
        made, has_metrics = _suite_from(root, source, list(models), dict(roles))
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
    return made, has_metrics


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


def _suite_from(
    root: Path, source: Path, models: list[str], given: dict[str, str]
) -> tuple[str, bool]:
    expected = [*" ".join(_USUAL_NAMES.values()).split(), *given.values(), *models]
    table, known = read_table(source, expected), Models(root)
    name = re.sub(r"\W+", "_", source.stem).strip("_") or "suite"
    if (root / "datasets" / f"{name}.yaml").exists():
        raise InputError(
            f"datasets/{name}.yaml already exists. Edit it, or delete it and start again."
        )
    # A model that is named after a column has its answers there.
    columns = {loose(column): column for column in table.cells.columns}
    plain = {model: loose(model.removeprefix("recorded:")) for model in models}
    answers = {
        model: columns[plain[model]]
        for model in models
        if plain[model] in columns and model not in known.homes
    }
    roles = _guess_roles(table, given, answers.values())
    found = roles.pop("output", None)
    if found and not answers and not (models and loose(found) == "score"):  # which may be a rating
        answers[f"{name}_recorded"] = found
        models.insert(0, f"{name}_recorded")
    live = [model for model in models if model not in answers]
    if not models or (live and "input" not in roles):
        need = (
            "--input COLUMN"
            if models
            else "--model: a column of answers, or a model such as openai:gpt-5.5"
        )
        raise InputError(
            f"{label(source)} has the columns {', '.join(columns.values())}. Add {need}."
        )
    for model in live:
        if model.startswith("recorded:"):
            raise InputError(unknown("column", model.removeprefix("recorded:"), columns.values()))
        known.check_known(model)
    cases = cases_from(table, roles)
    files: dict[Path, Any] = {}
    recorded = {}
    for model, column in answers.items():
        short = re.sub(r"[^\w.+-]+", "_", model.removeprefix("recorded:")).strip("_.+-")
        models[models.index(model)] = own = f"{name}_{short}" if short in known.homes else short
        recorded[own] = {"provider": "recorded", "column": column}
    if recorded:
        files[root / "providers" / f"{name}.yaml"] = recorded
    metrics = ["exact_match", "token_f1"]
    if "score" in map(loose, answers.values()):
        metrics = ["pr_auc", "roc_auc", "precision", "recall"]
    few_values = range(2, min(12, len(cases) // 3) + 1)
    extras = cases.cells.drop(*_USUAL_NAMES, *answers.values(), strict=False)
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
    is_in_place = copy.exists() and filecmp.cmp(copy, source, shallow=False)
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
    return f"datasets/{name}.yaml: {len(cases):,} cases, {found}", "reference" in roles


def _guess_roles(table: Table, given: dict[str, str], taken: Iterable[str]) -> dict[str, str]:
    """By a usual name; or else by a telling word, if only one column has it."""
    used = {loose(column) for column in (*given.values(), *taken)}
    free = {loose(name): name for name in table.cells.columns if loose(name) not in used}
    roles = dict(given)
    for role, names in _USUAL_NAMES.items():
        if role not in roles and (usual := [name for name in names.split() if name in free]):
            roles[role] = free.pop(usual[0])
    for role, words in _TELLING_WORDS.items():
        telling = [name for name in free if set(words.split()) & set(name.split("_"))]
        if role not in roles and len(telling) == 1:
            roles[role] = free.pop(telling[0])
    return {role: roles[role] for role in _USUAL_NAMES if role in roles}
