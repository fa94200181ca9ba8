"""What the metrics that run a network share: its weights, its precision, and batches by length."""

import platform
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

from squer_assets.errors import InputError, require_extra
from squer_assets.hashing import digest
from squer_assets.metrics.base import Metric
from squer_assets.weights import Weights, default_device, find_weights, quiet_transformers

Precision = Literal["auto", "float32", "bfloat16", "float16"]
_loaded: dict[str, tuple[str, Any]] = {}  # by kind of metric: the network that it used last


class Neural(Metric):
    extra = "models"
    is_learned = True

    precision: Precision = "float32"
    device: str | None = None

    @property
    def model_name(self) -> str:
        raise NotImplementedError

    def load(self, hf: Any) -> tuple[Any, Any]:
        """The tokenizer and the network."""
        raise NotImplementedError

    @cached_property
    def weights(self) -> Weights:
        return find_weights(self.model_name, self._corpus.root)

    @cached_property
    def place(self) -> str:
        return self.device or default_device()

    @cached_property
    def dtype(self) -> str:
        if self.precision != "auto":
            return self.precision
        require_extra("models", "torch")
        import torch

        if self.place != "cpu":
            return "float16"
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bfloat16" if is_native else "float32"

    def state(self) -> dict[str, Any]:
        return {"model": self.model_name, "weights": self.weights.hash, "precision": self.dtype}

    def check(self) -> None:
        assert self.loaded

    @property
    def loaded(self) -> tuple[Any, Any]:
        identity = digest(Neural.state(self), self.place, getattr(self, "layer", None))
        if _loaded.get(self.name, ("",))[0] != identity:
            _loaded.pop(self.name, None)
            import torch

            try:
                tokenizer, network = self.load(quiet_transformers())
                network = network.to(self.place, getattr(torch, self.dtype)).eval()
            except (OSError, ValueError, RuntimeError, KeyError) as error:
                raise InputError(f"{self.name} cannot load {self.model_name}: {error}") from None
            if (self.place, self.dtype) == ("cpu", "float32"):
                _use_onednn(network)
            _loaded[self.name] = identity, (tokenizer, network.requires_grad_(False))
        pair: tuple[Any, Any] = _loaded[self.name][1]
        return pair

    def pretrained(self, kind: Any, **options: Any) -> Any:
        return kind.from_pretrained(self.weights.source, revision=self.weights.commit, **options)

    def whole(self, kind: Any, **options: Any) -> Any:
        """A network of which no part is left to random weights."""
        network, report = self.pretrained(kind, output_loading_info=True, **options)
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"its weights lack {missing[0]}; is it the right kind of model?")
        return network

    def batches(
        self, sequences: Sequence[Sequence[int]], tokens: int | None = None
    ) -> Iterator[tuple[list[int], Any, Any]]:
        """Indices, padded ids and masks. Like lengths go together, so little is padding."""
        import torch

        budget = tokens or (1_024 if self.place == "cpu" else 32_768)
        pad = getattr(self.loaded[1].config, "pad_token_id", None) or 0
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
        while order:
            longest = len(sequences[order[-1]])
            rows = [order.pop()]
            while order and (len(rows) + 1) * longest <= budget:
                if self.place == "cpu" and len(sequences[order[-1]]) < 0.8 * longest - 2:
                    break
                rows.append(order.pop())
            ids = [[*sequences[row], *[pad] * (longest - len(sequences[row]))] for row in rows]
            mask = (
                torch.arange(longest) < torch.tensor([len(sequences[row]) for row in rows])[:, None]
            )
            yield rows, torch.tensor(ids, device=self.place), mask.long().to(self.place)


def _use_onednn(network: Any) -> None:
    """Torch gives float32 linear layers to MKL, which on AMD processors is under half as fast."""
    import torch

    if platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        linear = torch.ops.mkldnn._linear_pointwise
        for layer in network.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = lambda x, w=layer.weight, b=layer.bias: linear(
                    x, w, b, "none", [], ""
                )


def framing(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The special tokens that go before a text, and after it."""
    bare, framed = (tokenizer.encode("a", add_special_tokens=flag) for flag in (False, True))
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]


def capacity(tokenizer: Any, network: Any) -> int:
    """The most tokens that the network takes at once."""
    return int(
        min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512))
    )


def windows(tokens: list[int], size: int, step: int) -> list[list[int]]:
    """Stretches that cover the tokens. The last one is as long as the others."""
    starts = [*range(0, len(tokens) - size, step), max(len(tokens) - size, 0)]
    return [tokens[start : start + size] for start in starts]
