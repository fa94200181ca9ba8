"""Find the last number in a text, however it is written."""

import re
import unicodedata
from decimal import Decimal

import polars as pl

from squer_assets.metrics.text import fold

Number = Decimal | tuple[int, ...]  # a time or a date is several numbers that count as one

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SPACED = (r"([0-9])(?:[\u00a0\u202f\u2009']|\{,\}|\\,|,\\!)([0-9]{3})", "${1},${2}")  # 1 250
_REWRITES = [
    (r"\.{2,}", " "),
    (r"\\\$", "$$"),
    (r"([0-9])(\\[dt]?frac)", "${1} ${2}"),
    (r"\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}", "${1}/${2}"),
    (r"([0-9])\s*(?:[x×*·]|\\times|\\cdot)\s*10\^[{(]?([-+]?[0-9]{1,3})\b", "${1}e${2}"),
    (r"([a-z}])\^\{?-?[0-9]\b", "${1}"),  # cm^2
]
# The character before a minus is matched too, because "5-3" and "B-52" hold no negative number.
_NUMBER = (
    r"\b[0-9]{4}-[0-9]{2}-[0-9]{2}\b|[0-9]+/[0-9]+/[0-9]+|[0-9]+(?::[0-9]+)+"
    r"|(?:(?:^|[^0-9a-z)-])-\p{Sc}?)?(?:[0-9]+ [1-9][0-9]?/[1-9][0-9]?\b"
    r"|(?:[0-9]+(?:[.,][0-9]+)*|\B\.[0-9]+)(?:e[-+]?[0-9]{1,3}\b|/[1-9][0-9]*\b|\^[0-9]{1,2}\b)?)"
)
_SEVERAL = re.compile(r"\d+(-\d+-|/\d+/|:)[\d:]+")
_PARTS = re.compile(r"(.?-\D??)?(?:(\d+) )?([\d.,]+)(e.+)?(?:/(.+)|\^(.+))?", re.DOTALL)


def _in_ascii(text: str) -> str:
    """10⁸ and 7½."""
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda found: "^" + found[0].translate(_SUPERSCRIPTS), text)
    fractions = re.sub(
        "[¼-¾⅐-⅞]", lambda found: " " + unicodedata.normalize("NFKC", found[0]), text
    )
    return fractions.replace("⁄", "/")


def last_numbers(texts: list[str]) -> list[Number | None]:
    plain = pl.Series(
        [text if text.isascii() else _in_ascii(text) for text in texts], dtype=pl.String
    )
    for _ in range(2):  # twice, since neighbouring groups overlap
        plain = plain.str.replace_all(*_SPACED)
    plain = fold(plain.to_list())
    for pattern, replacement in _REWRITES:
        plain = plain.str.replace_all(pattern, replacement)
    return [text and _parse(text) for text in plain.str.extract_all(_NUMBER).list.last()]


def _parse(text: str) -> Number:
    if _SEVERAL.fullmatch(text):
        return tuple(int(Decimal(part)) for part in re.findall(r"\d+", text))
    match = _PARTS.fullmatch(text)
    assert match, text
    minus, whole, digits, exponent, divisor, power = match.groups()
    if re.fullmatch(r"([1-9]\d{0,2}(,\d\d\d?)*,\d{3}|\d*)(\.\d+)?", digits):  # 1,250.5
        digits = digits.replace(",", "")
    elif re.fullmatch(r"\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?", digits):  # 2,5 and 1.250,5
        digits = digits.replace(".", "").replace(",", ".")
    else:  # a list such as 1,2,3 or a version such as 1.2.3
        minus, digits = None, re.split(r"[.,]", digits)[-1]
    value = Decimal(digits + (exponent or ""))
    if divisor:
        value = Decimal(whole or 0) + value / Decimal(divisor)
    elif power:
        value **= int(power)
    return value.copy_negate() if minus else value


def is_close(got: Number, wanted: Number, tolerance: Decimal) -> bool:
    if isinstance(got, tuple) or isinstance(wanted, tuple):
        return got == wanted
    return abs(got - wanted) <= tolerance
