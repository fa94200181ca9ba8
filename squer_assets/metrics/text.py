"""Split text in any script into tokens."""

import re
import string
import unicodedata
from functools import cache, lru_cache
from typing import Any, Literal

import polars as pl

Language = Literal["en", "de", "es", "fr", "it", "nl", "pt", "ar", "none"]

# Scripts written without spaces, in which each character counts as a token.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]"
_WORD = rf"{_LETTER}+|[{_UNSPACED}--[\p{{P}}\p{{S}}]]\p{{M}}*"

_ARTICLES = {
    "en": "an?|the",
    "de": "der|die|das|de[nms]|eine?|eine[nmrs]",
    "es": "el|la|los|las|una?|un[oa]s",
    "fr": "les?|la|l|une?|des",
    "it": "il|lo|la|i|gli|le|l|un[oa]?",
    "nl": "de|het|een",
    "pt": "[oa]s?|uma?|uns|umas",
}
_SAME = {
    **dict.fromkeys("−‐‑–", "-"),
    **dict.fromkeys("’‘ʼ", "'"),
    **{"٫": ".", "٬": ",", "٪": "%", "…": " ", "\u200b": " "},
    # Invisible: soft hyphen, joiners, direction marks, emoji style, byte-order mark, tatweel.
    **dict.fromkeys("\xad\u200c\u200d\u200e\u200f\u061c\u2060\ufe0f\ufeff\u0640", ""),
}


class _Folding(dict[int, str]):
    """A `str.translate` table: one form for each character, and ASCII for every digit."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if char in _SAME:
            plain = _SAME[char]
        elif category == "Nd":
            plain = str(unicodedata.digit(char))
        elif category in ("No", "Sk"):  # compatibility forms would turn 2² into 22
            plain = char
        else:
            plain = unicodedata.normalize("NFKC", char)
        self[code] = plain
        return plain


_FOLDING = _Folding()


def fold(texts: list[str]) -> pl.Series:
    """Lower case, composed forms, ordinary widths and ASCII digits."""
    return pl.Series(
        [
            text.lower()
            if text.isascii()
            else unicodedata.normalize("NFC", text.translate(_FOLDING).casefold()).replace("i̇", "i")
            for text in texts
        ],
        dtype=pl.String,
    )


@cache
def _porter() -> Any:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer()


@lru_cache(maxsize=2**17)
def porter_stem(word: str) -> str:
    return str(_porter().stem(word))


def words_and_marks(texts: list[str]) -> pl.Series:
    return fold(texts).str.extract_all(rf"{_WORD}|\S")


def words(texts: list[str]) -> pl.Series:
    """Runs of letters and digits. On ASCII text, these are the tokens of `rouge_score`."""
    return fold(texts).str.extract_all(_WORD)


# Punctuation is dropped, except where it tells two answers apart. Such a mark is first swapped
# for a symbol, because symbols (> + $ and the like) are always kept.
_TERM = r"[0-9)]|\b[a-z]"  # the end of a number, a bracket or a variable
_MEANINGFUL = [
    (r"(^|[^\w.])\.([0-9])", "${1}0.${2}"),  # .5
    (rf"({_TERM})\s*-\s*([0-9(]|[a-z]\b)", "${1}∸${2}"),  # 5-3
    (rf"(^|[^\w-]|{_UNSPACED})-([\w\p{{S}}(\\])", "${1}−${2}"),  # -8
    (r"(^|\s)(\w{1,3})-(\.?$|\s)", "${1}${2}−${3}"),  # B-
    (rf"({_TERM}) \* ([0-9(]|[a-z]\b)|([\w)])\*([\w(])", "${1}${3}∗${2}${4}"),  # but not **bold**
    (r"!=", "≠"),
    (r"(\w)#", "${1}♯"),  # C#
    (r"""(^|\s)([0-9.]+)'($|[\s0-9.,])""", "${1}${2}´${3}"),  # feet
    (r"""(^|\s)([0-9.]+)"($|[\s.,])""", "${1}${2}˝${3}"),  # inches
    (r"\((−?[0-9.∞]+, ?−?[0-9.∞]+[)\]])", "⊲${1}"),  # an open interval
    (r"([⊲\[]−?[0-9.∞]+, ?−?[0-9.∞]+)\)", "${1}⊳"),
]
# Where "a" is the letter, and no article.
_LETTER_A = (
    r"\b(vitamin|hepatitis|influenza|type|group|class|grade|plan|option|choice|answer|series)"
    r"\s+a\b()|\b()a\s+(and|or|is|to)\b"
)
_GROUPED = r"\b([1-9][0-9]{0,2}),([0-9]{3})(?:,([0-9]{3}))?(?:,([0-9]{3}))?(?:,([0-9]{3}))?\b"
_TOKEN = rf"−?[0-9]+(?:[.,:][0-9]+)*|[{_LETTER}--[0-9]]+|{_WORD}|[[\p{{S}}%‰&@/]--`]\p{{M}}*"


def answer_tokens(texts: list[str], articles: Language, fold_arabic: bool) -> pl.Series:
    """Tokens with case, spacing, punctuation and articles normalised, and the meaning kept."""
    folded = text = fold(texts)
    if fold_arabic:
        text = text.str.replace_all("[\u064b-\u065f\u0670]", "").str.replace_all("[أإآٱ]", "ا")
    text = text.str.replace_all(r"\b(\p{L})\.(\p{L})\b(?:\.(\p{L})\b)?", "${1}${2}${3}")  # U.S.A.
    if articles == "ar":
        text = text.str.replace_all(r"(^|\s)ال(\w\w)", "${1}${2}")
    elif articles != "none":  # only before a word: "A" and "vitamin A" keep their A
        article = rf"(^|[^\w'.-])(?:(?:{_ARTICLES[articles]})(?:\s+|'))+([*_\"'(]*\w\w)"
        if articles == "en":
            text = text.str.replace_all(_LETTER_A, "${1} a; ${4}")
        text = text.str.replace_all(article, "${1}${2}")
    text = text.str.replace_all(_GROUPED, "${1}${2}${3}${4}${5}")
    for pattern, replacement in _MEANINGFUL:
        text = text.str.replace_all(pattern, replacement)
    text = text.str.replace_all(r"(\p{L})'(\p{L})", "${1}${2}")  # don't
    tokens = text.str.extract_all(_TOKEN)
    if (bare := tokens.list.len() == 0).any():  # all punctuation: ":)" is not ":("
        marks = pl.select(pl.when(bare).then(folded).str.extract_all(r"\S")).to_series()
        tokens = marks.zip_with(bare, tokens)
    return tokens


def squad_tokens(texts: list[str]) -> pl.Series:
    """The rule of SQuAD's official script, for numbers that must match published ones."""
    table = str.maketrans("", "", string.punctuation)
    bare = (text.lower().translate(table) for text in texts)
    tokens = [re.sub(r"\b(a|an|the)\b", " ", text).split() for text in bare]
    return pl.Series(tokens, dtype=pl.List(pl.String))
