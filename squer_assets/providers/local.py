"""A Hugging Face model that runs in this process. Waiting requests are answered in batches."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from squer_assets.hashing import digest
from squer_assets.providers.base import Provider, Reply, Request, register_provider
from squer_assets.providers.failures import Rejected, Stop
from squer_assets.weights import Weights, default_device, find_weights, quiet_transformers

Waiting = tuple[list[int], str, "asyncio.Future[Reply]"]  # tokens, the request's key, its reply


@register_provider
class Transformers(Provider):
    name = "transformers"
    is_free = True
    operational = Provider.operational | {"batch_size", "device", "revision"}

    model: str
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str | None = None
    batch_size: int = Field(16, ge=1)
    concurrency: int = Field(256, ge=1)  # the more that wait, the more alike a batch's lengths

    _waiting: list[Waiting]
    _arrived: asyncio.Event
    _closing: threading.Event
    _network: Any
    _tokenizer: Any

    @cached_property
    def weights(self) -> Weights:
        return find_weights(self.model, self._root, self.revision)

    def fingerprint(self) -> dict[str, Any]:
        return {**super().fingerprint(), "weights": self.weights.hash}

    @property
    def model_version(self) -> str:
        return f"{self.model}@{self.weights.hash[:12]}"

    @asynccontextmanager
    async def session(self) -> AsyncIterator[None]:
        self._load()
        self._waiting, self._arrived, self._closing = [], asyncio.Event(), threading.Event()
        with ThreadPoolExecutor(1) as self._threads:
            server = asyncio.create_task(self._serve())
            try:
                yield
            finally:
                self._closing.set()
                server.cancel()
        del self._network

    async def send_prompt(self, request: Request) -> Reply:
        tokenizer = self._tokenizer
        if tokenizer.chat_template:
            tokens = tokenizer.apply_chat_template(
                request.messages, add_generation_prompt=True, return_dict=False
            )
        else:
            tokens = tokenizer.encode("\n\n".join(turn["content"] for turn in request.messages))
        room = getattr(self._network.config, "max_position_embeddings", None)
        if room and len(tokens) + self._new_tokens > room:
            raise Rejected(
                f"{len(tokens)} prompt tokens and {self._new_tokens} new ones (`max_tokens`) "
                f"exceed the model's {room}"
            )
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((tokens, request.key, reply))
        self._arrived.set()
        return await reply

    @property
    def _new_tokens(self) -> int:
        return self.token_cap or 256

    def _load(self) -> None:
        hf = quiet_transformers()
        source, commit, _ = self.weights
        device = self.device or default_device()
        try:
            config = hf.AutoConfig.from_pretrained(source, revision=commit)
            kind = (
                hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
            )
            self._network = kind.from_pretrained(source, revision=commit, dtype=self.dtype)
            self._network.to(device)
            self._tokenizer = hf.AutoTokenizer.from_pretrained(source, revision=commit)
        except (OSError, ValueError, RuntimeError) as error:
            raise Stop(f"cannot load {self.model}: {error}") from None
        self._tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

    async def _serve(self) -> None:
        while await self._arrived.wait():
            await asyncio.sleep(0.2)  # lets the first requests gather
            while self._waiting:
                self._waiting.sort(key=lambda waiting: (len(waiting[0]), waiting[1]))
                batch = self._waiting[: self.batch_size]
                del self._waiting[: self.batch_size]
                try:
                    replies = await self.invoke(self._generate, batch)
                except Exception as error:
                    batch, self._waiting = batch + self._waiting, []
                    for future in (future for *_, future in batch if not future.done()):
                        future.set_exception(Stop(f"{self.model} cannot generate: {error}"))
                    break
                for (*_, future), reply in zip(batch, replies, strict=True):
                    if not future.done():
                        future.set_result(reply)
                await asyncio.sleep(0)
            self._arrived.clear()

    def _generate(self, batch: list[Waiting]) -> list[Reply]:
        import torch

        network, tokenizer, started = self._network, self._tokenizer, time.perf_counter()
        options = {"do_sample": bool(self.params.get("temperature")), **self.params}
        options["max_new_tokens"] = self._new_tokens
        options.pop("max_tokens", None)
        if not options["do_sample"]:
            options.pop("temperature", None)
        if (seed := options.pop("seed", None)) is not None:
            torch.manual_seed(int(digest(seed, [key for _, key, _ in batch], length=12), 16))
        inputs = tokenizer.pad({"input_ids": [tokens for tokens, *_ in batch]}, return_tensors="pt")
        with torch.inference_mode():
            rows = network.generate(
                **inputs.to(network.device),
                **options,
                pad_token_id=tokenizer.pad_token_id,
                stopping_criteria=[lambda *_, **__: self._closing.is_set()],
            )
        latency = (time.perf_counter() - started) * 1000
        skip = 1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        ends = network.generation_config.eos_token_id
        ends = {tokenizer.pad_token_id, *(ends if isinstance(ends, list) else [ends])}
        replies = []
        for (tokens, *_), row in zip(batch, rows[:, skip:].tolist(), strict=True):
            end = next((index for index, token in enumerate(row) if token in ends), None)
            replies.append(
                Reply(
                    tokenizer.decode(row[:end], skip_special_tokens=True),
                    status="cut_off" if end is None else "ok",
                    latency_ms=latency,
                    input_tokens=len(tokens),
                    output_tokens=len(row) if end is None else end + 1,
                )
            )
        return replies
