"""A judge: a model that a metric asks, with the same retries, limits, reuse and budget as any."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from squer_assets.errors import InputError, SquerError
from squer_assets.hashing import digest
from squer_assets.lake.answers import AnswerStore
from squer_assets.lake.store import Lake
from squer_assets.metrics.base import Ruling
from squer_assets.pipeline.asking import Asker, Progress
from squer_assets.providers import Provider, Reply, Request
from squer_assets.providers.chat import ChatProvider
from squer_assets.providers.limits import Caps
from squer_assets.providers.recorded import Recorded

Messages = list[dict[str, Any]]
UNASKED = "the judge was not asked: "
# What a judge is asked with where the service takes it, and the words of a service that does not.
_EXTRAS = {
    "temperature": re.compile("temperature", re.IGNORECASE),
    "json_schema": re.compile(
        "response_format|json.schema|outputConfig|structured output", re.IGNORECASE
    ),
}


class ModelJudge:
    def __init__(self, name: str, provider: Provider, lake: Lake) -> None:
        if isinstance(provider, Recorded):
            raise InputError(f"{name} is a recorded model, which cannot be asked to judge")
        self.name, self.provider = name, provider
        self.fingerprint = digest("judge", provider.fingerprint())
        self.identity = f"{provider.model_version}#{self.fingerprint[:8]}"
        self.store = AnswerStore(lake, self.fingerprint)
        self.extras = set(_EXTRAS) if isinstance(provider, ChatProvider) else set()
        self.stop: str | None = None
        self.book("", None, Progress())

    def book(self, payer: str, caps: Caps | None, progress: Progress, *, dry: bool = False) -> None:
        """Say whose calls the next ones are. A `dry` judge makes none, and notes their size."""
        payer = self.store.lake.payer(payer)
        self.asker = Asker(self.store, payer, not self.provider.is_reusable, caps, progress)
        self.is_dry, self.unasked, self.charged = dry, list[Messages](), set[str]()

    def _provider(self, schema: dict[str, Any]) -> Provider:
        settings = self.provider.model_dump(exclude_unset=True)
        if "temperature" in self.extras:
            settings["params"] = {"temperature": 0, **self.provider.params}
        if "json_schema" in self.extras:
            settings["json_schema"] = schema
        return self.provider.parse(settings) if self.extras else self.provider

    def ask(
        self, questions: list[Messages], schema: dict[str, Any], read: Callable[[int, str], Any]
    ) -> list[Ruling]:
        keys = [digest(self.fingerprint, messages, length=32) for messages in questions]
        if not keys:
            return []
        errors = {} if self.is_dry or self.stop else self._call(keys, questions, schema, read)
        columns = ("request_key", "output", "model_version", "cost_usd", "paid_by")
        stored = {
            key: row
            for key, *row in self.asker.find(pl.Series(keys)).select(columns).collect().rows()
        }
        waste = {key: row for key, *row in self.asker.waste().collect().rows()}
        rulings = []
        for index, key in enumerate(keys):
            wasted, version = waste.get(key, (0.0, None))
            error = errors.get(key) or f"{UNASKED}{self.stop}"
            ruling = Ruling(None, error, version, 0.0, wasted, key)
            with suppress(KeyError, ValueError):
                text, version, cost, payer = stored[key]
                spent = cost if payer == self.asker.payer else 0.0
                spent = None if spent is None else spent + wasted
                ruling = Ruling(read(index, text), None, version, cost, spent, key)
            if ruling.error and self.is_dry:
                self.unasked.append(questions[index])
            rulings.append(ruling._replace(spent_usd=0.0) if key in self.charged else ruling)
            self.charged.add(key)
        return rulings

    def _call(
        self,
        keys: list[str],
        questions: list[Messages],
        schema: dict[str, Any],
        read: Callable[[int, str], Any],
    ) -> dict[str, str]:
        """An unreadable reply is never stored. The judge is told why, and asked once more."""
        place = {key: index for index, key in enumerate(keys)}
        unread: dict[str, tuple[Reply, str]] = {}

        def requests(wanted: pl.Series) -> Iterator[Request]:
            for key in wanted:
                messages = questions[place[key]]
                if key in unread:
                    reply, why = unread[key]
                    again = f"That reply cannot be used: {why}. Reply with only the JSON object."
                    said = reply.output.strip() or "(nothing)"
                    messages = [
                        *messages,
                        {"role": "assistant", "content": said},
                        {"role": "user", "content": again},
                    ]
                yield Request(messages, key=key)

        def vet(key: str, reply: Reply) -> SquerError | None:
            try:
                if key in place:  # a batch that an earlier process sent may hold other questions
                    read(place[key], reply.output)
            except ValueError as error:
                unread[key] = reply, str(error)
                cut = " (it was cut off; raise its max_tokens)" * (reply.status == "cut_off")
                return SquerError(f"the judge's reply cannot be used: {error}{cut}")
            return None

        errors: dict[str, str] = {}
        wanted, is_retry = pl.Series(list(place)), False
        while len(wanted) and not self.stop:
            asked = self.asker.ask(self._provider(schema), wanted, requests, vet)
            failures = {key: why for key, (why, _) in asked.failures.items()}
            errors |= failures
            causes = " ".join(
                [asked.stop or "", *(why for key, why in failures.items() if key not in unread)]
            )
            refused = {name for name in self.extras if _EXTRAS[name].search(causes)}
            if refused and not (asked.answered or unread):
                self.extras -= refused
                errors.clear()
                self.asker.progress.errors -= len(failures)
                continue
            self.stop = asked.stop
            wanted, is_retry = pl.Series([] if is_retry else list(unread), dtype=pl.String), True
            self.asker.progress.errors -= len(wanted)
        return errors
