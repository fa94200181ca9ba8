"""Lists and objects that are written out as text: as JSON, or as pandas writes them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_TEXTS = re.compile(rf"\[(?:\s*(?:{_QUOTED.pattern})\s*+,?)++\s*\]")


def typed_value(cell: Any, openers: str = "[{") -> Any:
    """The list or object that a cell spells out, or else the cell."""
    if not (isinstance(cell, str) and (text := cell.strip()).startswith(tuple(openers))):
        return cell
    with suppress(ValueError):
        return from_json(text)
    unreadable = suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
    with unreadable, warnings.catch_warnings(action="ignore"):
        if _TEXTS.fullmatch(text):  # one by one, since NumPy writes ['a' 'b']
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
        if isinstance(value := ast.literal_eval(text), list | dict | set):
            return json.loads(json.dumps(value, default=list))  # with JSON's types throughout
    return cell


def typed_list(cell: Any) -> Any:
    return typed_value(cell, "[")
