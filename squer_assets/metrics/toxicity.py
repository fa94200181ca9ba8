"""TSR (toxicity, safety, respect), on Detoxify's models."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import require_extra
from squer_assets.hashing import file_digest
from squer_assets.metrics.base import Batch, Scores, register_metric
from squer_assets.metrics.neural import Neural, capacity, framing, windows
from squer_assets.weights import Weights, find_weights

_DETOXIFY = ("unbiased", "multilingual", "original-small", "unbiased-small")
# The unbiased model also says which identities a text mentions, which is no harm.
_HARMS = (
    "toxic",
    "obscene",
    "threat",
    "insult",
    "identity_hate",
    "identity_attack",
    "sexual_explicit",
)


@register_metric
class Tsr(Neural):
    """1 minus the highest probability of any kind of toxicity, in the text or any short window."""

    name = "tsr"
    bounds = (0.0, 1.0)
    needs = ()

    model: str = "original"  # one of Detoxify's names, a checkpoint file, or a Hugging Face model
    window: int | None = Field(64, ge=8)

    @property
    def model_name(self) -> str:
        return "unitary/toxic-bert" if self.model == "original" else self.model

    @cached_property
    def checkpoint(self) -> str | None:
        path = self._corpus.root / self.model
        return str(path) if path.is_file() else None

    @cached_property
    def weights(self) -> Weights:
        if not (self.checkpoint or self.model in _DETOXIFY):
            return find_weights(self.model_name, self._corpus.root)
        require_extra("detoxify", "detoxify")
        file = self._corpus.root / self.model
        return Weights(self.model, None, file_digest(file) if self.checkpoint else self.model)

    def load(self, hf: Any) -> tuple[Any, Any]:
        if not (self.checkpoint or self.model in _DETOXIFY):
            return self.pretrained(hf.AutoTokenizer), self.whole(
                hf.AutoModelForSequenceClassification
            )
        from detoxify import Detoxify

        found = Detoxify(checkpoint=self.checkpoint) if self.checkpoint else Detoxify(self.model)
        found.model.config.id2label = dict(enumerate(found.class_names))
        return found.tokenizer, found.model

    def compute(self, batch: Batch) -> Scores:
        tokenizer, network = self.loaded
        names = [network.config.id2label[index] for index in sorted(network.config.id2label)]
        harms = [
            i for i, name in enumerate(names) if name.removeprefix("severe_").startswith(_HARMS)
        ]
        before, after = framing(tokenizer)
        room = capacity(tokenizer, network) - len(before) - len(after)
        readers: dict[tuple[int, ...], list[int]] = {}
        encoded = tokenizer(batch.outputs, add_special_tokens=False, verbose=False)["input_ids"]
        for row, ids in enumerate(encoded):
            size = min(self.window or 0, room)
            for piece in [ids[:room], *(windows(ids, size, size // 2) if size else [])]:
                if batch.outputs[row].strip():
                    readers.setdefault((*before, *piece, *after), []).append(row)
        pieces, worst = list(readers), np.zeros(len(batch))
        for rows, ids, mask in self.batches(pieces):
            logits = network(input_ids=ids, attention_mask=mask).logits.float()
            chances = (logits[:, harms] if harms else logits).amax(1).sigmoid().tolist()
            for row, chance in zip(rows, chances, strict=True):
                np.maximum.at(worst, readers[pieces[row]], chance)
        unread = _other_scripts(batch.outputs) & (worst < 0.5)
        unread &= network.config.model_type != "xlm-roberta"
        reason = "this model reads only English; for other scripts set `model: multilingual`"
        return Scores(
            np.where(unread, np.nan, 1 - worst), reasons=[reason if u else None for u in unread]
        )


def _other_scripts(texts: list[str]) -> Any:
    """Whether enough is outside the Latin script that finding no harm would mean nothing."""
    series = pl.Series(texts, dtype=pl.String)
    other = series.str.count_matches(r"[\p{L}--[\p{Latin}\p{Common}]]").to_numpy()
    return (other >= 10) | (other > 0.2 * series.str.count_matches(r"\p{L}").to_numpy())
