"""Read a workbook's cells as the text that was typed into them."""

import datetime
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl

from squer_assets.errors import InputError
from squer_assets.yamlfile import label


@contextmanager
def open_workbook(path: Path) -> Iterator[dict[str, Callable[[], Iterator[list[str]]]]]:
    """For each sheet's name, a function that gives its rows."""
    with warnings.catch_warnings(action="ignore"):  # about styles and other things unread
        try:
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (BadZipFile, KeyError, ValueError) as error:
            raise InputError(f"{label(path)} is not a readable workbook: {error}") from None
        with closing(book):
            yield {sheet.title: partial(_rows, sheet) for sheet in book.worksheets}


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    return ([_typed(cell) for cell in row] for row in sheet.iter_rows())


def _typed(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime | datetime.time):
        text = value.isoformat().replace("T", " ").removesuffix(" 00:00:00")
        return text if "s" in cell.number_format.lower() else re.sub(r"(:\d\d):00$", r"\1", text)
    if not isinstance(value, int | float):
        return str(value)
    percent = "%" if cell.number_format.endswith("%") else ""
    text = f"{value * 100 if percent else value:.15g}"
    if form := re.fullmatch(r"(0+)(?:\.(0+))?%?", cell.number_format):  # zeros pad, and never round
        places = len(form[2] or "")
        padded = f"{float(text):0{len(form[1]) + places + bool(places)}.{places}f}"
        text = padded if float(padded) == float(text) else text
    return text + percent
