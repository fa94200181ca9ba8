"""BERTScore. The layer and baseline tables are the `bert-score` package's; the scoring is not,
because under transformers 5 it drops RoBERTa's prefix space."""

import ast
import math
from collections import Counter
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from squer_assets.errors import InputError, require_extra
from squer_assets.hashing import digest
from squer_assets.metrics.base import PairMetric, Scores, register_metric
from squer_assets.metrics.neural import Neural, Precision, capacity, framing
from squer_assets.metrics.scoring import accepted
from squer_assets.stats.resampling import Floats

_BY_LANGUAGE = {
    "en": "roberta-large",
    "zh": "bert-base-chinese",
    "tr": "dbmdz/bert-base-turkish-cased",
    "en-sci": "allenai/scibert_scivocab_uncased",
}
_OWNERS = {
    "roberta-": "FacebookAI",
    "xlm-": "FacebookAI",
    "bert-": "google-bert",
    "distil": "distilbert",
}
_HELD_TOKENS = 100_000  # embeddings kept at a time


@cache
def _package() -> Path:
    require_extra("models", "bert_score")
    spec = find_spec("bert_score")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _layers() -> dict[str, int]:
    """Read from the source, since importing the package loads Matplotlib and pandas."""
    for node in ast.parse((_package() / "utils.py").read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "model2layers":
            return dict(ast.literal_eval(node.value))
    return {}


@register_metric
class BertScore(Neural, PairMetric):
    """The F-score of tokens matched by their embeddings, rescaled against a baseline."""

    name = "bertscore"
    bounds = None  # rescaled scores can be negative

    model: str | None = None
    lang: str = "en"
    layer: int | None = Field(None, ge=0)
    idf: bool = False
    rescale: bool = True
    precision: Precision = "auto"

    @property
    def model_name(self) -> str:
        name = self.model or _BY_LANGUAGE.get(self.lang, "bert-base-multilingual-cased")
        owners = (f"{owner}/" for start, owner in _OWNERS.items() if name.startswith(start))
        return name if "/" in name or name not in _layers() else next(owners, "") + name

    @cached_property
    def listed_as(self) -> str:
        return self.model_name if self.model_name in _layers() else Path(self.model_name).name

    @cached_property
    def depth(self) -> int:
        if self.layer is None and self.listed_as not in _layers():
            raise InputError(f"bertscore knows no best layer for {self.model_name}; set `layer`")
        return _layers()[self.listed_as] if self.layer is None else self.layer

    @cached_property
    def baseline(self) -> Floats:
        """Precision, recall and F of unrelated sentences."""
        if not self.rescale:
            return np.zeros(3)
        table = _package() / "rescale_baseline" / self.lang / f"{self.listed_as}.tsv"
        if not table.exists():
            raise InputError(
                f"bertscore has no baseline for {self.listed_as} in {self.lang!r}; "
                "set `rescale: false`"
            )
        return np.asarray(np.loadtxt(table, delimiter=",", skiprows=1)[self.depth, 1:])

    @cached_property
    def documents(self) -> list[str]:
        return sorted(
            text for value in self._corpus.values("reference") for text in accepted(value)
        )

    def state(self) -> dict[str, Any]:
        idf = {"idf_of": digest(self.documents)} if self.idf else {}
        return {"layer": self.depth, "baseline": self.baseline.tolist(), **super().state(), **idf}

    def load(self, hf: Any) -> tuple[Any, Any]:
        config = self.pretrained(hf.AutoConfig)
        if self.depth > config.num_hidden_layers:
            raise ValueError(f"it has only {config.num_hidden_layers} layers")
        config.num_hidden_layers = self.depth
        network = self.pretrained(hf.AutoModel, config=config, dtype=self.dtype)
        return self.pretrained(
            hf.AutoTokenizer
        ), network.encoder if config.is_encoder_decoder else network

    def encode(self, texts: list[str]) -> list[list[int]]:
        tokenizer, network = self.loaded
        space = " " * (network.config.model_type in ("roberta", "gpt2", "bart", "longformer"))
        spaced = [space + text.strip() if text.strip() else "" for text in texts]
        return list(tokenizer(spaced, add_special_tokens=False, verbose=False)["input_ids"])

    @cached_property
    def token_weights(self) -> Any:
        import torch

        tokenizer = self.loaded[0]
        weights = torch.ones(len(tokenizer))
        if self.idf:
            seen = Counter(token for ids in self.encode(self.documents) for token in set(ids))
            weights *= math.log(len(self.documents) + 1)
            weights[list(seen)] -= torch.tensor(list(seen.values())).log1p()
        weights[[token for side in framing(tokenizer) for token in side]] = 0
        return weights.clamp(min=0).to(self.place)

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        texts = list(dict.fromkeys([*outputs, *references]))
        tokens = dict(zip(texts, self.encode(texts), strict=True))
        raw = np.zeros((len(outputs), 3))
        rows = [row for row in range(len(raw)) if tokens[outputs[row]] and tokens[references[row]]]
        rows.sort(key=lambda row: (len(tokens[references[row]]), references[row]))
        sizes = np.cumsum(
            [len(tokens[outputs[row]]) + len(tokens[references[row]]) for row in rows]
        )
        for group in (
            np.split(rows, np.flatnonzero(np.diff(sizes // _HELD_TOKENS)) + 1) if rows else []
        ):
            pairs = [(outputs[row], references[row]) for row in group]
            embedded = self._embed({text: tokens[text] for pair in pairs for text in pair})
            raw[group, :2] = _match([(embedded[a], embedded[b]) for a, b in pairs])
        raw[:, 2] = 2 * raw[:, 0] * raw[:, 1] / np.where(raw.any(axis=1), raw[:, :2].sum(axis=1), 1)
        precision, recall, f = ((np.minimum(raw, 1) - self.baseline) / (1 - self.baseline)).T
        return Scores(f, {"precision": precision, "recall": recall})

    def _embed(self, tokens: dict[str, list[int]]) -> dict[str, tuple[Any, Any]]:
        """Each text's unit vectors and token weights. A long text is embedded in equal pieces."""
        import torch

        tokenizer, network = self.loaded
        before, after = framing(tokenizer)
        room = capacity(tokenizer, network) - len(before) - len(after)
        owners, pieces = [], []
        for text, ids in tokens.items():
            size = math.ceil(len(ids) / math.ceil(len(ids) / room))
            for start in range(0, len(ids), size):
                owners.append(text)
                pieces.append([*before, *ids[start : start + size], *after])
        found: dict[str, list[tuple[Any, Any]]] = {text: [] for text in tokens}
        for rows, ids, mask in self.batches(pieces):
            states = network(input_ids=ids, attention_mask=mask).last_hidden_state
            units, weights = (
                torch.nn.functional.normalize(states.float(), dim=-1),
                self.token_weights[ids],
            )
            for place, row in enumerate(rows):
                length = len(pieces[row])
                found[owners[row]].append((units[place, :length], weights[place, :length]))
        return {
            text: parts[0] if len(parts) == 1 else tuple(map(torch.cat, zip(*parts, strict=True)))
            for text, parts in found.items()
        }


def _match(pairs: list[tuple[tuple[Any, Any], tuple[Any, Any]]]) -> Any:
    """Precision and recall of greedy matching. Results leave the device once, at the end."""
    import torch

    def mean(best: Any, weights: Any) -> Any:
        weights = weights + 1e-12  # under IDF, a text can have only tokens of no weight
        return best @ weights / weights.sum()

    results = []
    for (said, said_weights), (wanted, wanted_weights) in pairs:
        blocks = (block @ wanted.T for block in said.split(2_048))
        across, down = zip(*((block.amax(1), block.amax(0)) for block in blocks), strict=True)
        results.append(mean(torch.cat(across), said_weights))
        results.append(mean(torch.stack(down).amax(0), wanted_weights))
    return torch.stack(results).reshape(-1, 2).cpu().numpy()
