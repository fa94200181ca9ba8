"""Ask a provider for what the store lacks. Models, judges and reference writers all come here."""

import asyncio
import json
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from squer_assets.errors import SquerError, mask_keys, redact
from squer_assets.lake.answers import AnswerStore, well_formed
from squer_assets.lake.layout import ANSWERS
from squer_assets.providers import Provider, Reply, Request
from squer_assets.providers.base import plain
from squer_assets.providers.calls import Caller, OnResult
from squer_assets.providers.failures import Rejected, Stop
from squer_assets.providers.limits import Caps
from squer_assets.providers.local import Transformers
from squer_assets.providers.openai import OpenAI
from squer_assets.providers.openai_batch import Batches

REPLY_COLUMNS = [name for name in ANSWERS if name in Reply.__slots__]
Requests = Callable[[pl.Series], Iterable[Request]]  # for the given keys, in their order


@dataclass
class Progress:
    """Counted in distinct requests. Another thread may read it at any time."""

    total: int = 0
    reused: int = 0
    done: int = 0
    errors: int = 0


@dataclass
class Asked:
    answered: int = 0
    failures: dict[str, tuple[str, bool]] = field(default_factory=dict)  # why, and if for good
    stop: str | None = None


def stored_row(reply: Reply) -> dict[str, Any]:
    row = {name: value for name in REPLY_COLUMNS if (value := getattr(reply, name)) is not None}
    if reply.data is not None:
        text = well_formed(json.dumps(reply.data, ensure_ascii=False, default=plain))
        if "NaN" in text or "Infinity" in text:  # which are not JSON
            text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
        row["data"] = mask_keys(text)
    return row


@dataclass
class Asker:
    store: AnswerStore
    payer: str  # the run that new answers are booked to
    only_own: bool  # whether answers that others paid for are out of bounds
    caps: Caps | None
    progress: Progress
    rejected_before: int = 0  # of these requests, which is no sign that the service takes none

    def find(self, keys: pl.Series) -> pl.LazyFrame:
        return self.store.find(keys, self.payer if self.only_own else None)

    def ask(
        self,
        provider: Provider,
        keys: pl.Series,
        requests: Requests,
        vet: Callable[[str, Reply], Reply | SquerError] = lambda _, reply: reply,
    ) -> Asked:
        """`vet` may turn a reply down, and it is then not stored."""
        asked, progress = Asked(), self.progress
        with self.store.claim(keys, self.payer, self.payer if self.only_own else None) as (
            todo,
            keep,
        ):
            progress.reused += len(keys) - int(keys.is_in(todo.implode()).sum())
            progress.total = progress.reused + progress.done + progress.errors + len(todo)

            def on_result(key: str, result: Reply | SquerError) -> None:
                if isinstance(result, Reply) and isinstance(result := vet(key, result), Reply):
                    keep({"request_key": key, **stored_row(result)})
                    asked.answered += 1
                    progress.done += 1
                else:
                    asked.failures[key] = (
                        well_formed(redact(str(result)))[:1000],
                        isinstance(result, Rejected),
                    )
                    progress.errors += 1

            if len(todo):
                provider.check()
                is_local = isinstance(provider, Transformers)
                try:
                    with self.store.lake.local_model_lock() if is_local else nullcontext():
                        # In a random order, a run that stops early has a fair sample of the cases.
                        _run_loop(lambda: self._send(provider, todo.shuffle(), requests, on_result))
                except Stop as error:
                    asked.stop = well_formed(redact(str(error)))
        return asked

    async def _send(
        self, provider: Provider, keys: pl.Series, requests: Requests, on_result: OnResult
    ) -> None:
        caller = Caller(provider, on_result, self.store.lake.work, self.caps)
        async with provider.session():
            if isinstance(provider, OpenAI):
                batches = Batches(provider, caller, self.store.folder / "batches")
                if submitted := batches.submitted(keys):
                    await batches.collect(submitted)
                    keys = keys.filter(
                        ~keys.is_in([key for own in submitted.values() for key in own])
                    )
                if provider.batch:
                    return await batches.ask(requests(keys))
            return await caller.ask(requests(keys), self.rejected_before)


def _run_loop(work: Callable[[], Coroutine[None, None, None]]) -> None:
    """Run an event loop in its own thread: this one may have a loop already, and gets Ctrl-C."""
    outcome: Future[None] = Future()
    started: Future[asyncio.Task[Any]] = Future()

    async def main() -> None:
        started.set_result(asyncio.create_task(work()))
        await started.result()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        outcome.result()
    finally:
        if not outcome.done():
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            thread.join(2)
