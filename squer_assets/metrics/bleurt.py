"""BLEURT, from a PyTorch checkpoint.

One of type `bleurt` is a BERT, or with an embedding projection a RemBERT, under other names. It is
loaded as such, because the `bleurt-pytorch` package does not import under transformers 5.
"""

from typing import Any

import numpy as np

from squer_assets.metrics.base import PairMetric, Scores, register_metric
from squer_assets.metrics.neural import Neural


class _Pieces:
    """The little that is needed of a tokenizer, over a bare SentencePiece model."""

    def __init__(self, path: str) -> None:
        from sentencepiece import SentencePieceProcessor

        self.model = SentencePieceProcessor(model_file=path)
        self.cls_token_id, self.sep_token_id = self.model.piece_to_id(["[CLS]", "[SEP]"])

    def __call__(self, texts: list[str], **_: Any) -> dict[str, Any]:
        return {"input_ids": self.model.encode(texts)}


@register_metric
class Bleurt(Neural, PairMetric):
    """A learned rating of how well the output conveys the reference."""

    name = "bleurt"
    bounds = None

    model: str

    @property
    def model_name(self) -> str:
        return self.model

    def load(self, hf: Any) -> tuple[Any, Any]:
        source, commit, _ = self.weights
        given, _ = hf.PretrainedConfig.get_config_dict(source, revision=commit)
        if given.pop("model_type") != "bleurt":
            return self.pretrained(hf.AutoTokenizer), self.whole(
                hf.AutoModelForSequenceClassification
            )
        width = given.pop("embedding_size", None) or given["hidden_size"]
        kind = "bert" if width == given["hidden_size"] else "rembert"
        given |= {"input_embedding_size": width, "architectures": None}
        config = hf.AutoConfig.for_model(kind, **given)
        config.num_labels = 1
        projection = "embedding_hidden_mapping_in"
        renamed = {
            r"^bleurt\.encoder\.embedding_projection": rf"{kind}.encoder.{projection}",
            r"^bleurt\.": f"{kind}.",
        }
        network = self.whole(
            hf.AutoModelForSequenceClassification, config=config, key_mapping=renamed
        )
        pieces = hf.utils.cached_file(
            source, "spm.model", revision=commit, _raise_exceptions_for_missing_entries=False
        )
        return _Pieces(pieces) if pieces else self.pretrained(hf.BertTokenizer), network

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        import torch

        tokenizer, network = self.loaded
        room = network.config.max_position_embeddings - 3
        cls, sep = tokenizer.cls_token_id, tokenizer.sep_token_id
        sides = (
            tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
            for texts in (references, outputs)
        )
        pairs, splits, reasons = [], [], []
        for wanted, said in zip(*sides, strict=True):
            reasons.append(f"cut to {room} tokens" if len(wanted) + len(said) > room else None)
            wanted = wanted[: max(room - len(said), (room + 1) // 2)]  # the longer one is cut first
            pairs.append([cls, *wanted, sep, *said[: room - len(wanted)], sep])
            splits.append(len(wanted) + 2)
        values = np.zeros(len(pairs))
        for rows, ids, mask in self.batches(pairs):
            second = (
                torch.arange(ids.shape[1]) >= torch.tensor([splits[row] for row in rows])[:, None]
            )
            logits = network(ids, mask, token_type_ids=second.to(mask) * mask).logits
            values[rows] = logits[:, 0].tolist()
        return Scores(values, reasons=reasons)
