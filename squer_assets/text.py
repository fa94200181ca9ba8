"""Numbers and users' text, made fit for a terminal, a page or a spreadsheet."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

UNKNOWN = "–"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?", re.IGNORECASE)


def printable(text: str) -> str:
    """Control characters spelt out, so that text cannot drive a terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def inert(cell: Any) -> Any:
    """A leading quote keeps a spreadsheet from running text as a formula."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def escaped(text: str) -> str:
    """For Markdown, on one line. Links, mentions and HTML in it stay text."""
    flat = " ".join(printable(text).split())
    return re.sub(r"[\\`*_\[\]<>|&~!$:#@]", r"\\\g<0>", flat)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(map(escaped, cells)) + " |"

    return "\n".join([line(header), "|" + " --- |" * len(header), *map(line, rows)])


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def interval(row: Mapping[str, Any]) -> str:
    if row["ci_low"] is None:
        return UNKNOWN
    return f"{number(row['ci_low'])} to {number(row['ci_high'])}"


def share(value: float) -> str:
    """Never rounded to all or nothing."""
    return ">99%" if 0.99 < value < 1 else "<1%" if 0 < value < 0.01 else f"{value:.0%}"


def dollars(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return (
        f"${value:,.2f}"
        if value >= 0.1 or not value
        else f"${float(f'{value:.2g}'):.8f}".rstrip("0")
    )


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
