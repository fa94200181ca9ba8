"""Multiple choice: which of a case's choices an output names."""

import re
import string
from typing import Any

from squer_assets.metrics.base import Batch, Corpus, Metric, Scores, register_metric
from squer_assets.metrics.scoring import accepted
from squer_assets.metrics.text import answer_tokens
from squer_assets.typed import typed_list

# While letters are looked for, a private character stands in the place of each choice's text.
_MARKS = {letter: chr(0xE000 + place) for place, letter in enumerate(string.ascii_uppercase)}
_LETTERS = {mark: letter for letter, mark in _MARKS.items()}
_MARK = f"[{''.join(_LETTERS)}]"
# A choice may itself be a letter or, in a test of grammar, a word by which letters are found.
_UNMARKED = re.compile(r"(?i)\W*[a-z]\W*|answer|option|choice|is|would|be|because|and|or|not")

_OPEN = r"""[*(\[]*+(?:["'“‘`$](?=\w[^\w\s]))?"""  # a quote, unless it opens "A cat"
_CLOSE = r"""[*)\]"'”’`$]*+"""
_ANOTHER = (  # as in "B or C" and "B, C", but not "B, C is wrong"
    rf"{_CLOSE}\s*+(?:(?:(?:,\s*)?or|and|/)\s*{_OPEN}[A-Z]\b"
    rf"|,\s*{_OPEN}[A-Z]\b(?!{_CLOSE} (?!(?:and|or|are|is also)\b)[a-z]))"
)
_LETTER = rf"(?i:option\s+)?{_OPEN}(?!I )([A-Z]|[a-z](?=[).\]*\"”]|$))(?!['’]?\w)(?!{_ANOTHER})"
_ANSWER_IS = (
    r"(?:(?i:answer|choice|option)\s+(?:is|would be)|(?i:answer)[\"* ]*+[:：]|答案是?)[\s:：*]*+"
)
_BARE = re.compile(r"^\W*+([A-Za-z])\W*+$")
# A line that holds one choice and says nothing against it.
_LINE = re.compile(
    r"^[^\w\n]*+([A-Z])(?:[).:](?:(?!\b[A-Z]\b)[^*\n])*+\*\*)?[^\w\n]*+"
    r"(?:(?i:(?:is )?correct)[^\w\n]*+)?$",
    re.MULTILINE,
)
# From the surest sign of a choice to the weakest. Of several matches, the last counts.
_STATED = [
    re.compile(r"\\boxed\{\W*(?:text\w*\{)?\(?([A-Z])\b"),
    re.compile(_ANSWER_IS + _LETTER),
]
_IMPLIED = [
    re.compile(pattern)
    for pattern in (
        r"^[\s*(]*+([A-Z])[).:](?=[\s*]|$)(?![\s\S]*[\n,;][ \t*(]*+[A-Z][).:]\s)",
        rf"{_ANSWER_IS}[\"“]?({_MARK})(?={_CLOSE}(?:[.!\n]|$|,? (?:because|since|as|not)\b))",
        # "Answer B", but not "Answer A is wrong"
        rf"(?i:answer)[\s*]++{_LETTER}"
        rf"(?!{_CLOSE} (?!because|since|as |is (?:the )?(?:correct|right|best))[a-z])",
    )
]
_ALONE = re.compile(
    r"(?<![\w'’°])(?<!not )(?![AI] (?!is\b|or\b|and\b)[a-z])(?!\w\.\w)([A-Z])(?![\w'’])"
)


@register_metric
class MultipleChoice(Metric):
    """The output picks the right choice, by its letter or its text."""

    name = "multiple_choice"
    version = "2"
    bounds = (0.0, 1.0)

    choices: str | None = None  # the column; by default `choices`, if there is one
    first_index: int | None = None  # where references number the choices: 0 or 1

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        self.choices = self.choices or ("choices" if "choices" in corpus.names else None)

    def columns(self) -> tuple[str, ...]:
        return (*self.needs, self.choices) if self.choices else self.needs

    def compute(self, batch: Batch) -> Scores:
        listed = batch.columns[self.choices] if self.choices else [[]] * len(batch)
        options = [_options(value) for value in listed]
        outputs = [_tagged(output) for output in batch.outputs]
        texts = [*outputs, *(text for own in (*options, *batch.references) for text in own)]
        canonical = " " + answer_tokens(texts, "en", fold_arabic=False).list.join(" ") + " "
        plain = dict(zip(texts, canonical, strict=True))
        values: list[bool | None] = []
        reasons: list[str | None] = []
        for output, references, own in zip(outputs, batch.references, options, strict=True):
            choices = dict(zip(string.ascii_uppercase, own, strict=False))
            right = {self._letter(text, choices, plain) for text in references} - {None}
            picked = _pick(output, choices, plain)
            values.append(picked in right if right else None)
            if right:
                reasons.append(f"it picked {picked or 'no single choice'}")
            elif references[0].strip().isdecimal():
                reasons.append(
                    "the reference names no choice; if it is an index, set `first_index`"
                )
            else:
                reasons.append(f"the reference names none of the choices, which were read as {own}")
        return Scores(values, reasons=reasons)

    def _letter(self, reference: str, choices: dict[str, str], plain: dict[str, str]) -> str | None:
        if self.first_index is not None and reference.strip().isdecimal():
            return chr(ord("A") + min(int(reference), 99) - self.first_index)
        same = (letter for letter, text in choices.items() if plain[text] == plain[reference])
        return _bare(reference, choices) or next(same, None)


def _options(value: Any) -> list[str]:
    value = typed_list(value)
    if isinstance(value, dict):  # {"A": …, "B": …}, or {"text": […], "label": […]}
        value = value.get("text", [value[key] for key in sorted(value)])
    if isinstance(value, str):
        value = _split(value.strip("[]") if value.startswith("[") else value)
    return [next(iter(accepted([option])), "") for option in value]


def _split(text: str) -> list[str]:
    """The bars of `|x|, |y|` and of `P(a|b), P(b|a)` part no choices."""
    parts = text.split("|")
    has_bars = all(part.strip() and part.count("(") == part.count(")") for part in parts)
    return text.split(next((mark for mark in "\n" + "|" * has_bars + "," if mark in text), ";"))


def _tagged(output: str) -> str:
    """What the last `<answer>` tag holds, or else the whole output."""
    _, tag, inside = output.rpartition("</answer>")[0].rpartition("<answer>")
    return inside if tag else output


def _bare(text: str, choices: dict[str, str]) -> str | None:
    found = _BARE.match(text)
    return found[1].upper() if found and found[1].upper() in (choices or _MARKS) else None


def _marked(output: str, choices: dict[str, str]) -> str:
    """With a mark for each choice's text, so that the C of `Vitamin C` is no letter."""
    for letter, text in sorted(choices.items(), key=lambda choice: -len(choice[1])):
        tokens = re.findall(r"\w+|\S", re.sub(rf"^\W*{letter}[).:]\s", "", text).rstrip(". "))
        if tokens and not _UNMARKED.fullmatch("".join(tokens)):
            spelling = r"\s*+".join(map(re.escape, tokens))
            output = re.sub(
                rf"(?i)(?<!\w)(?:an? |the )?{spelling}(?!\.?\w)", _MARKS[letter], output
            )
    return output


def _pick(output: str, choices: dict[str, str], plain: dict[str, str]) -> str | None:
    if bare := _bare(output, choices):
        return bare
    valid = choices or _MARKS
    held = {letter: text for letter, text in choices.items() if plain[text] in plain[output]}
    marked = _marked(output, held).strip()
    lines = _LINE.findall(marked) if _LINE.match(marked) else []
    for signs in (
        *(sign.findall(marked) for sign in _STATED),
        lines if len(set(lines)) == 1 else [],
        *(sign.findall(marked) for sign in _IMPLIED),
    ):
        letters = (_LETTERS.get(sign, sign.upper()) for sign in reversed(signs))
        if last := next((letter for letter in letters if letter in valid), None):
            return str(last)
    for named in (
        {letter for letter, text in held.items() if plain[text] == plain[output]},
        {letter for letter in _ALONE.findall(marked) if letter in valid},
        set(held),
    ):
        if named:
            return named.pop() if len(named) == 1 else None
    return None
