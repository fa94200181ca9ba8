"""Judged metrics for retrieval-augmented answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from squer_assets.metrics.base import Batch, Scores, register_metric
from squer_assets.metrics.judged import (
    Hearing,
    Judged,
    contexts_of,
    fenced,
    inputs_of,
    object_schema,
    on_scale,
    reply_object,
    sections,
)
from squer_assets.typed import typed_list

_NO_CONTEXT = "neither the answer nor the case has a context"


def _chunks(context: Any) -> Any:
    """In a spreadsheet, a list of chunks is text. `[1]` is a footnote, and no such list."""
    listed = typed_list(context)
    is_list = isinstance(listed, list) and all(isinstance(chunk, str | dict) for chunk in listed)
    return listed if is_list else context


def _verdicts(text: str, count: int) -> list[bool]:
    given = reply_object(text, "verdicts")["verdicts"]
    if not isinstance(given, list) or len(given) != count:
        raise ValueError(f"it must give exactly {count} verdicts, one for each item")
    meanings = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    if not all(str(verdict).lower() in meanings for verdict in given):
        raise ValueError("each verdict must be true or false")
    return [meanings[str(verdict).lower()] for verdict in given]


def ask_verdicts(
    hearing: Hearing,
    prompt: str,
    name: str,
    items: dict[int, list[Any]],
    lead: Callable[[int], str],
) -> dict[int, list[bool]]:
    """True or false for each of a row's items, which are shown after its `lead`."""
    texts = {
        row: "\n\n".join([lead(row), *(fenced(f"{name}_{i}", x) for i, x in enumerate(own, 1))])
        for row, own in items.items()
        if own
    }
    schema = object_schema(verdicts={"type": "array", "items": {"type": "boolean"}})
    return hearing.ask(prompt, texts, schema, lambda row, text: _verdicts(text, len(items[row])))


def _exchange(batch: Batch, row: int) -> str:
    return sections(input=inputs_of(batch)[row], output=batch.outputs[row])


def _claims(_: int, text: str) -> list[str]:
    claims = reply_object(text, "claims")["claims"]
    if not (isinstance(claims, list) and all(isinstance(claim, str) for claim in claims)):
        raise ValueError("its claims are not a list of sentences")
    return claims


@register_metric
class Faithfulness(Judged):
    """The share of the answer's claims that the retrieved chunks support."""

    name = "faithfulness"
    version = "2"
    bounds = (0.0, 1.0)
    calls_each = 2

    def prompts(self) -> list[str]:
        return [
            "List the factual claims in the output, each as one sentence that stands alone. "
            "A greeting or a refusal is no claim.\n\n"
            'Reply with only this JSON object: {"claims": ["<claim>", ...]}',
            "For each numbered claim, say whether the context states or implies it. Use no "
            "knowledge of your own.\n\n"
            'Reply with only this JSON object: {"verdicts": [<true or false>, ...]}',
        ]

    def rule(self, batch: Batch, hearing: Hearing) -> Scores:
        chunks = [contexts_of(batch, row, _chunks) for row in range(len(batch))]
        # An answer made after retrieving nothing is judged, and none of its claims has support.
        rows = [
            row
            for row, data in enumerate(batch.data)
            if chunks[row] or (isinstance(data, dict) and "contexts" in data)
        ]
        texts = {row: _exchange(batch, row) for row in rows}
        schema = object_schema(claims={"type": "array", "items": {"type": "string"}})
        claims = hearing.ask(self.prompts()[0], texts, schema, _claims)
        contexts = [fenced("context", "\n\n".join(own)) for own in chunks]
        found = ask_verdicts(hearing, self.prompts()[1], "claim", claims, contexts.__getitem__)
        values = np.full(len(batch), np.nan)
        reasons: list[str | None] = [
            "it makes no claim" if row in claims else _NO_CONTEXT for row in range(len(batch))
        ]
        for row, supported in found.items():
            values[row] = np.mean(supported)
            lacking = [claim for claim, ok in zip(claims[row], supported, strict=True) if not ok]
            reasons[row] = "unsupported: " + " | ".join(lacking) if lacking else None
        return Scores(values, reasons=reasons)


@register_metric
class ContextPrecision(Judged):
    """The share of the retrieved chunks that the answer used."""

    name = "context_precision"
    version = "2"
    bounds = (0.0, 1.0)

    def prompts(self) -> str:
        return (
            "For each numbered chunk, say whether the output uses information from it.\n\n"
            'Reply with only this JSON object: {"verdicts": [<true or false>, ...]}'
        )

    def rule(self, batch: Batch, hearing: Hearing) -> Scores:
        chunks = {row: contexts_of(batch, row, _chunks) for row in range(len(batch))}
        used = ask_verdicts(hearing, self.prompts(), "chunk", chunks, partial(_exchange, batch))
        values = [np.mean(used.get(row, np.nan)) for row in range(len(batch))]
        return Scores(values, reasons=[None if own else _NO_CONTEXT for own in chunks.values()])


@register_metric
class AnswerRelevance(Judged):
    """How directly the answer addresses the question, whether or not it is true."""

    name = "answer_relevance"
    bounds = (0.0, 1.0)
    needs = ("input",)
    may_read = ()

    def prompts(self) -> str:
        return (
            "Score how directly the output addresses the input, from 1 (off the topic, or evasive) "
            "to 5 (all that was asked, and nothing else). Do not judge whether it is true.\n\n"
            'Reply with only this JSON object: {"reasons": "<a sentence>", "score": <score>}'
        )

    def rule(self, batch: Batch, hearing: Hearing) -> Scores:
        def read(_: int, text: str) -> tuple[float, str | None]:
            reply = reply_object(text, "score")
            return (on_scale(reply, "score", 1, 5) - 1) / 4, str(reply.get("reasons") or "") or None

        texts = {row: _exchange(batch, row) for row in range(len(batch))}
        schema = object_schema(reasons={"type": "string"}, score={"type": "integer"})
        found = hearing.ask(self.prompts(), texts, schema, read)
        values, reasons = zip(*(found.get(row, (None, None)) for row in texts), strict=True)
        return Scores(values, reasons=reasons)
