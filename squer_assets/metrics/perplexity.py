"""Perplexity of the output under a language model."""

from typing import Any

import numpy as np

from squer_assets.metrics.base import Batch, Scores, register_metric
from squer_assets.metrics.neural import Neural, capacity
from squer_assets.stats.resampling import Floats

_CONTEXT = 2_048  # at most: each token's logits are as large as the vocabulary


@register_metric
class Perplexity(Neural):
    """How surprising a language model finds the output. The total weighs each token alike."""

    name = "perplexity"
    direction = "lower"
    needs = ()

    model: str = "openai-community/gpt2"

    @property
    def model_name(self) -> str:
        return self.model

    def load(self, hf: Any) -> tuple[Any, Any]:
        return self.pretrained(hf.AutoTokenizer), self.whole(hf.AutoModelForCausalLM)

    def compute(self, batch: Batch) -> Scores:
        import torch

        tokenizer, network = self.loaded
        size = min(capacity(tokenizer, network), _CONTEXT)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        encoded = tokenizer(batch.outputs, add_special_tokens=False, verbose=False)["input_ids"]
        pieces, owners = [], []  # of a long text, each later piece scores only its second half
        for row, text in enumerate(encoded):
            tokens, done = [start, *text], 1
            while done < len(tokens):
                end = min(len(tokens), size if done == 1 else done + size // 2)
                pieces.append(tokens[max(end - size, 0) : end])
                owners.append((row, end - done))
                done = end
        stats = np.zeros((len(batch), 2))
        for rows, ids, mask in self.batches(pieces, tokens=512 if self.place == "cpu" else 4_096):
            logits = network(input_ids=ids, attention_mask=mask, use_cache=False).logits
            for place, index in enumerate(rows):
                (row, new), end = owners[index], len(pieces[index])
                guesses, targets = (
                    logits[place, end - new - 1 : end - 1],
                    ids[place, end - new : end],
                )
                loss = torch.nn.functional.cross_entropy(guesses.float(), targets, reduction="sum")
                stats[row] += loss.item(), new
        values = np.exp(stats[:, 0] / np.where(stats[:, 1], stats[:, 1], np.nan))
        reasons = [None if count else "the output is empty" for count in stats[:, 1]]
        return Scores(values, reasons=reasons, stats=stats)

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        loss, tokens = (weights @ stats).T
        return np.asarray(np.exp(loss / tokens))
