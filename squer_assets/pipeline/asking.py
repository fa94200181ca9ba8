"""Ask a provider for what the store lacks. Models, judges and reference writers all come here."""

import asyncio
import json
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl

from squer_assets.errors import SquerError, mask_keys, redact
from squer_assets.hashing import digest
from squer_assets.lake.answers import AnswerStore, well_formed
from squer_assets.lake.layout import ANSWERS
from squer_assets.providers import Provider, Reply, Request
from squer_assets.providers.base import plain
from squer_assets.providers.calls import Caller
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
    wasted_usd: float = 0.0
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
    failed_before: int = 0  # of these requests: as many failures are no sign of an outage

    def find(self, keys: pl.Series) -> pl.LazyFrame:
        return self.store.find(keys, self.payer if self.only_own else None)

    @property
    def _bills(self) -> AnswerStore:
        """The payer's unusable replies, without their text. Kept apart, they are never reused."""
        return AnswerStore(self.store.lake, digest("unusable", self.store.fingerprint, self.payer))

    def waste(self) -> pl.LazyFrame:
        """For each request, what the payer was billed for unusable replies, and by which model."""
        stored = self._bills.select("request_key", "answered_at", "cost_usd", "model_version")
        bills = stored.lazy().unique().group_by("request_key")  # a killed merge leaves copies
        return bills.agg(wasted_usd=pl.sum("cost_usd"), wasted_by=pl.max("model_version"))

    def ask(
        self,
        provider: Provider,
        keys: pl.Series,
        requests: Requests,
        vet: Callable[[str, Reply], SquerError | None] = lambda *_: None,
    ) -> Asked:
        """`vet` may find fault with a reply, which is then not stored."""
        asked, progress = Asked(), self.progress
        with ExitStack() as stack:
            own = self.payer if self.only_own else None
            todo, keep = stack.enter_context(self.store.claim(keys, self.payer, own))
            progress.reused += len(keys) - int(keys.is_in(todo.implode()).sum())
            progress.total = progress.reused + progress.done + progress.errors + len(todo)

            @cache
            def bills() -> Callable[[dict[str, Any]], None]:
                return stack.enter_context(self._bills.claim(keys.clear(), self.payer, None))[1]

            def on_waste(key: str, reply: Reply) -> None:
                if reply.cost_usd:
                    asked.wasted_usd += reply.cost_usd
                    facts = {"cost_usd": reply.cost_usd, "model_version": reply.model_version}
                    bills()({"request_key": key, **facts})

            def on_result(key: str, result: Reply | SquerError) -> None:
                if isinstance(result, Reply) and (fault := vet(key, result)):
                    on_waste(key, result)
                    result = fault
                if isinstance(result, Reply):
                    keep({"request_key": key, **stored_row(result)})
                    asked.answered += 1
                    progress.done += 1
                else:
                    why = well_formed(redact(str(result)))[:1000]
                    asked.failures[key] = why, isinstance(result, Rejected)
                    progress.errors += 1

            if len(todo):
                provider.check()
                caller = Caller(provider, on_result, on_waste, self.store.lake.work, self.caps)
                is_local = isinstance(provider, Transformers)
                try:
                    with self.store.lake.local_model_lock() if is_local else nullcontext():
                        # In a random order, a run that stops early has a fair sample of the cases.
                        _run_loop(lambda: self._send(caller, todo.shuffle(), requests))
                except Stop as error:
                    asked.stop = well_formed(redact(str(error)))
        return asked

    async def _send(self, caller: Caller, keys: pl.Series, requests: Requests) -> None:
        provider = caller.provider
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
            return await caller.ask(requests(keys), self.failed_before)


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
