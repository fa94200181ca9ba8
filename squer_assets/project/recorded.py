"""Line a recorded model's answers up with the cases."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError
from squer_assets.project.cases import ROLES, Cases
from squer_assets.project.cells import as_text, decode, encode, loose
from squer_assets.project.suite import Suite
from squer_assets.project.tables import read_table
from squer_assets.project.typed_lists import cases_with_lists
from squer_assets.providers.recorded import Recorded
from squer_assets.yamlfile import label, path_from


def recorded_answers(root: Path, suite: Suite, cases: Cases, model: Recorded) -> pl.Series:
    """For each case, its samples as a JSON list."""
    if model.path:
        rows = _from_file(path_from(root, model.path), suite, cases, model.column)
    else:
        rows = pl.DataFrame({"case_id": cases.ids, "answer": cases.column(model.column)})
    if suite.spec.samples > 1 and rows["answer"].str.starts_with('"[').any():
        cells = zip(decode(rows["answer"]), rows["case_id"].is_unique(), strict=True)
        rows = rows.with_columns(answer=encode(_samples(c) if alone else c for c, alone in cells))
    answer = pl.col("answer").fill_null("null")
    if suite.spec.samples > 1:  # a list holds a case's samples, and so do rows that share an id
        answer = pl.when(answer.str.starts_with("[")).then(answer.str.slice(1).str.head(-1))
        answer = answer.otherwise(pl.col("answer").fill_null("null"))
    grouped = rows.group_by("case_id").agg(answers=answer.str.join(","))
    lined_up = cases.ids.to_frame().join(grouped, on="case_id", how="left", maintain_order="left")
    return "[" + lined_up["answers"].fill_null("") + "]"


def _samples(cell: Any) -> Any:
    """In a spreadsheet, a list of samples is JSON text."""
    with suppress(ValueError, TypeError):
        if isinstance(listed := json.loads(cell), list):
            return listed
    return cell


def _from_file(path: Path, suite: Suite, cases: Cases, column: str) -> pl.DataFrame:
    """Join on the id column or, where the cases have none, on input and context."""
    named = {role: name for role, name in suite.roles.items() if isinstance(name, str)}
    table = read_table(path, [column, *ROLES, *named.values()])
    present = {loose(name) for name in table.cells.columns}
    roles = {role: name for role, name in named.items() if loose(name) in present}
    raw = Cases(table.lines, table.cells)
    try:
        answers = raw.column(column)
    except InputError as error:
        raise InputError(f"{label(path)}: {error}") from None
    id_column = roles.get("id", "id")
    if loose(id_column) not in present and loose(roles.get("input", "input")) not in present:
        raise InputError(f"{label(path)} needs the column {named.get('id', 'id')!r}, to join on")
    if suite.spec.samples > 1 and loose(id_column) in present:
        ids = as_text(raw.column(id_column)).str.strip_chars()
    else:
        ids = cases_with_lists(table, roles, bool(suite.spec.lists), ()).ids
    is_known = ids.is_in(cases.ids.implode())
    if not is_known.any() and loose(id_column) not in present:
        raise InputError(
            f"{label(path)} has no column {named.get('id', 'id')!r}. Without one it is joined on "
            f"input and context, which needs cases without ids and the same texts as {suite.name}."
        )
    if not is_known.any():
        raise InputError(
            f"{label(path)} has none of the ids of {suite.name}: "
            f"it starts with {ids[0]!r}, and the cases with {cases.ids[0]!r}"
        )
    if not is_known.all():
        unanswered = cases.ids.filter(~cases.ids.is_in(ids.implode()))
        meant = dict(zip(_unformatted(unanswered), unanswered, strict=True))
        for row in (~is_known & _unformatted(ids).is_in(list(meant))).arg_true():
            raise InputError(
                f"{table.where(row)}: the id {ids[row]!r} is no case's, and the case "
                f"{meant[_unformatted(ids)[row]]!r} has no answer. Write ids as the cases do: "
                "a spreadsheet drops leading zeros unless the column is text."
            )
    return pl.DataFrame({"case_id": ids, "answer": answers})


def _unformatted(ids: pl.Series) -> pl.Series:
    """The form in which `042`, `42` and `42.0` are one id, and so are `Q1` and `q1`."""
    return ids.str.normalize("NFC").str.to_lowercase().str.replace_all(r"^0+|\.0+$", "")
