"""Line a recorded model's answers up with the cases."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from squer_assets.errors import InputError
from squer_assets.metrics.agents import TaskSuccess, Tracing
from squer_assets.metrics.base import Metric
from squer_assets.project.cases import ROLES, Cases
from squer_assets.project.cells import as_text, decode, encode, loose
from squer_assets.project.suite import Suite
from squer_assets.project.tables import read_table
from squer_assets.project.typed_lists import cases_with_lists
from squer_assets.providers.base import holds_trace
from squer_assets.providers.recorded import Recorded
from squer_assets.typed import typed_value
from squer_assets.yamlfile import label, path_from

_OPENS_TRACE = re.compile(
    r"""\s*(\{\s*["']messages["']:\s*)?\[\s*\{\s*["']role["']: ?["'](system|user|assistant)"""
)


def recorded_answers(
    root: Path, suite: Suite, cases: Cases, model: Recorded, metrics: Iterable[Metric]
) -> pl.Series:
    """For each case, its samples as a JSON list."""
    if model.path:
        rows = _from_file(path_from(root, model.path), suite, cases, model.column)
    else:
        rows = pl.DataFrame({"case_id": cases.ids, "answer": cases.column(model.column)})
    is_agent = any(isinstance(metric, Tracing | TaskSuccess) for metric in metrics)
    if is_agent and rows["answer"].str.contains(r'^"(\s|\\[nrt])*[\[{]').any():
        answers = zip(rows["case_id"], decode(rows["answer"]), strict=True)
        rows = rows.with_columns(answer=encode(_trace(*a, suite.spec.samples) for a in answers))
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


def _trace(case_id: str, cell: Any, samples: int) -> Any:
    """In a spreadsheet, a trace is text. Any other answer stays the text that it is."""
    if not isinstance(cell, str):
        return cell
    value = typed_value(cell)
    if isinstance(value, str) and _OPENS_TRACE.match(value):
        raise InputError(
            f"the trace of the case {case_id!r} is neither JSON nor a Python literal. "
            f"It may be cut off: it ends in {value[-40:]!r}"
        )
    if holds_trace(value):
        return {"messages": value} if isinstance(value, list) else value
    is_several = samples > 1 and isinstance(value, list) and any(map(holds_trace, value))
    return value if is_several else cell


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
