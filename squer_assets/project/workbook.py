"""Read a workbook's cells as the text that was typed into them."""

import datetime
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl

from squer_assets.errors import InputError
from squer_assets.limits import MAX_CELL, MAX_WORKBOOK, TOO_LONG
from squer_assets.yamlfile import label

# openpyxl's streaming reader shows neither merges nor whether a value came from a formula.
_MERGE = re.compile(rb'<mergeCell ref="([A-Z]+[0-9]+):([A-Z]+[0-9]+)"')
_FORMULA = re.compile(rb'<c r="([A-Z]+([0-9]+))"([^>]*)><f[^>]*>(?:[^<]*</f>)?(?:<v>([^<]*))?')
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # how a carriage return and the like are stored


@contextmanager
def open_workbook(path: Path) -> Iterator[dict[str, "Sheet"]]:
    with warnings.catch_warnings(action="ignore"):  # about styles and other things unread
        try:
            with ZipFile(path) as archive:
                _check_size(path, archive)
                book = openpyxl.load_workbook(path, read_only=True, data_only=True)
                with closing(book):
                    yield {sheet.title: Sheet(path, archive, sheet) for sheet in book.worksheets}
        except (BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"{label(path)} is not a readable workbook: {error}") from None


def _check_size(path: Path, archive: ZipFile) -> None:
    parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    if sum(part.file_size for part in parts) > MAX_WORKBOOK:
        raise InputError(
            f"{label(path)} unpacks to over {MAX_WORKBOOK:,} bytes, which is the limit. "
            "Save the sheet as CSV."
        )
    for part in (part for part in parts if part.file_size > MAX_CELL):
        with archive.open(part) as file:
            untagged = 0
            while block := file.read(2**20):
                untagged = 0 if b"<" in block else untagged + len(block)
                if untagged > MAX_CELL:
                    raise InputError(f"{label(path)}: a cell {TOO_LONG}")


class Sheet:
    def __init__(self, path: Path, archive: ZipFile, sheet: Any) -> None:
        self.path, self.archive, self.sheet = path, archive, sheet
        self.is_hidden = sheet.sheet_state != "visible"
        sheet.reset_dimensions()  # some programs state them wrongly

    def rows(self) -> Iterator[list[str]]:
        return ([_typed(cell) for cell in row] for row in self.sheet.iter_rows())

    def rows_from(self, header: int) -> Iterator[tuple[int, list[str]]]:
        """Numbered rows from the header on. A cell merged down several rows is in each of them."""
        merges: dict[int, list[tuple[int, int]]] = {}
        for corners in self._survey(header):
            (top, column), (bottom, _) = map(openpyxl.utils.coordinate_to_tuple, corners)
            if header < top < bottom:
                merges.setdefault(top, []).append((column - 1, bottom))
        spans: list[tuple[int, int, str]] = []
        for line, row in islice(enumerate(self.rows(), start=1), header - 1, None):
            spans = [span for span in spans if line <= span[1]]
            for column, _, text in spans if any(row) else ():
                row += [""] * (column + 1 - len(row))
                row[column] = text
            spans += [(i, end, row[i]) for i, end in merges.get(line, ()) if i < len(row)]
            yield line, row

    def _survey(self, header: int) -> list[tuple[str, str]]:
        """The corners of merged cells. A formula whose result was never worked out is refused."""
        merges, zero, has_results = [], None, False
        for xml in self._blocks():
            merges += [(first.decode(), last.decode()) for first, last in _MERGE.findall(xml)]
            for cell, line, attributes, value in _FORMULA.findall(xml) if b"<f" in xml else ():
                if int(line) < header:
                    continue
                if not value and b't="str"' not in attributes:
                    raise self._uncalculated(cell)
                zero, has_results = zero or cell, has_results or value != b"0"
        # XlsxWriter stores 0 for every result, and asks the next reader to work them out.
        if (
            zero
            and not has_results
            and b'fullCalcOnLoad="1' in self.archive.read("xl/workbook.xml")
        ):
            raise self._uncalculated(zero)
        return merges

    def _blocks(self) -> Iterator[bytes]:
        """The sheet's XML, cut between rows."""
        rest = b""
        with self.archive.open(self.sheet._worksheet_path) as file:
            while block := file.read(2**23):
                whole, _, rest = (rest + block).rpartition(b"</row>")
                yield whole
        yield rest

    def _uncalculated(self, cell: bytes) -> InputError:
        return InputError(
            f"{label(self.path)}: the formula in {self.sheet.title}!{cell.decode()} has no stored "
            "result. Recalculate and save the file in a spreadsheet program, or store it as text."
        )


def _typed(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _CONTROL.sub(lambda code: chr(int(code[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime | datetime.time):
        text = value.isoformat().replace("T", " ").removesuffix(" 00:00:00")
        return text if "s" in cell.number_format.lower() else re.sub(r"(:\d\d):00$", r"\1", text)
    if not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) and abs(value) >= 10**15:  # an id, whose last digits matter
        return str(value)
    percent = "%" if cell.number_format.endswith("%") else ""
    text = f"{value * 100 if percent else value:.15g}"
    if form := re.fullmatch(r"(0+)(?:\.(0+))?%?", cell.number_format):  # zeros pad, and never round
        places = len(form[2] or "")
        padded = f"{float(text):0{len(form[1]) + places + bool(places)}.{places}f}"
        text = padded if float(padded) == float(text) else text
    return text + percent
