"""OpenAI's Batch API. Each batch is noted on disk before it is sent, so none is sent twice."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay

from squer_assets.errors import SquerError, redact
from squer_assets.files import write_text
from squer_assets.providers import openai_wire as wire
from squer_assets.providers.base import Reply, Request
from squer_assets.providers.calls import Caller, backoff
from squer_assets.providers.failures import Rejected, Stop, Transient
from squer_assets.providers.limits import CapReached, prompt_bytes
from squer_assets.providers.openai import OpenAI
from squer_assets.providers.prices import Usage
from squer_assets.providers.throttle import PATIENCE, PATIENCE_UNPROVEN

MAX_REQUESTS = 50_000
MAX_BYTES = 200_000_000
UNCAPPED_TOKENS = 8_192  # set aside from a budget for an answer that has no token cap

T = TypeVar("T")


class Batches:
    def __init__(self, provider: OpenAI, caller: Caller, folder: Path) -> None:
        self.provider, self.caller, self.folder = provider, caller, folder
        self.held: dict[str, float] = {}
        self.is_proven = False

    def submitted(self, keys: Iterable[str]) -> dict[Path, list[str]]:
        """The notes of batches that an earlier process left, where they hold any of `keys`."""
        notes = {path: json.loads(path.read_text())["keys"] for path in self.folder.glob("*.json")}
        wanted = set(keys if notes else ())
        return {path: held for path, held in notes.items() if not wanted.isdisjoint(held)}

    async def collect(self, notes: Iterable[Path]) -> None:
        for note in notes:
            await self._collect(note)

    async def ask(self, requests: Iterable[Request]) -> None:
        """Submit all that the budget allows, wait for it, and go on with what it then allows."""
        notes: list[Path] = []
        lines: dict[str, bytes] = {}
        size = 0
        for request, line in self._lines(requests):
            try:
                fits = self._reserve(request)
            except CapReached:
                fits = False
            if lines and (not fits or len(lines) == MAX_REQUESTS or size + len(line) > MAX_BYTES):
                notes.append(await self._submit(lines))
                lines, size = {}, 0
            if not fits:
                await self.collect(notes)
                notes = []
                if not self._reserve(request):
                    raise CapReached("what is left of the budget is held by another cell's calls")
            lines[request.key] = line
            size += len(line)
        await self.collect([*notes, await self._submit(lines)] if lines else notes)

    def _lines(self, requests: Iterable[Request]) -> Iterator[tuple[Request, bytes]]:
        for request in requests:
            entry = {"custom_id": request.key, "method": "POST", "url": self._url}
            yield (
                request,
                json.dumps({**entry, "body": self.provider.body(request)}).encode() + b"\n",
            )

    @property
    def _url(self) -> str:
        return f"/v1{self.provider.route}"

    def _reserve(self, request: Request) -> bool:
        if not (budget := self.caller.budget):
            return True
        size, cap = prompt_bytes(self.provider, request), self.provider.token_cap
        held = budget.try_reserve(self.provider.price(Usage(size, cap or UNCAPPED_TOKENS)) or 0.0)
        if held is not None:
            self.held[request.key] = held
        return held is not None

    async def _submit(self, lines: dict[str, bytes]) -> Path:
        import aiohttp

        async def upload() -> Any:
            form = aiohttp.FormData({"purpose": "batch"})
            form.add_field("file", b"".join(lines.values()), filename="requests.jsonl")
            return await self._call("POST", "/files", form)

        file = await self._patiently(upload)
        note = self.folder / f"{uuid.uuid4().hex}.json"
        write_text(note, json.dumps({"file": file["id"], "keys": list(lines)}))
        await self._batch_of(note)
        return note

    async def _batch_of(self, note: Path) -> str:
        """The id of the note's batch, which is created only if the service does not have it."""
        facts = json.loads(note.read_text())

        async def find_or_create() -> Any:
            after = ""
            while (page := await self._call("GET", f"/batches?limit=100{after}"))["data"]:
                for batch in page["data"]:
                    if batch["input_file_id"] == facts["file"]:
                        return batch
                if not page.get("has_more"):
                    break
                after = f"&after={page['data'][-1]['id']}"
            order = {"input_file_id": facts["file"], "endpoint": self._url}
            try:
                return await self._call("POST", "/batches", {**order, "completion_window": "24h"})
            except (Stop, Rejected):
                note.unlink()
                raise

        if "batch" not in facts:
            facts["batch"] = (await self._patiently(find_or_create))["id"]
            write_text(note, json.dumps(facts))
        return str(facts["batch"])

    async def _collect(self, note: Path) -> None:
        look = partial(self._call, "GET", f"/batches/{await self._batch_of(note)}")
        pause = 0.25
        ends = ("completed", "failed", "expired", "cancelled")
        while (batch := await self._patiently(look))["status"] not in ends:
            await asyncio.sleep(pause := min(pause * 1.5, 60))
        missing = set(json.loads(note.read_text())["keys"])
        for file in filter(None, [batch.get("output_file_id"), batch.get("error_file_id")]):
            raw = await self._patiently(partial(self._download, file))
            for entry in map(json.loads, filter(bytes.strip, raw.splitlines())):
                if entry["custom_id"] in missing:
                    missing.remove(entry["custom_id"])
                    self._deliver(entry["custom_id"], self._result(entry))
        causes = [error.get("message") for error in (batch.get("errors") or {}).get("data", [])]
        ending = f"batch {batch['id']} ended as {batch['status']} without this answer"
        for key in missing:
            self._deliver(key, Transient(redact(": ".join([ending, *causes[:1]]))))
        note.unlink(missing_ok=True)

    def _result(self, entry: dict[str, Any]) -> Reply | SquerError:
        if not (response := entry.get("response")):
            return Transient(redact(str((entry.get("error") or {}).get("message"))))
        try:
            reply = wire.read_result(response["status_code"], response["body"], {})
        except SquerError as error:
            return error
        if not self.provider.batch:  # sent as a batch, and collected after `batch` was turned off
            cost = self.provider.price(reply.checked().usage)
            reply.cost_usd = cost and cost / 2
        return self.caller.priced(reply)

    def _deliver(self, key: str, result: Reply | SquerError) -> None:
        self.caller.book(key, self.held.pop(key, None), result)
        self.caller.on_result(key, result)

    async def _download(self, file: str) -> bytes:
        status, raw, headers = await self.provider.exchange("GET", f"/files/{file}/content")
        if status not in (200, 404):  # a file that has expired leaves its requests to ask again
            raise wire.read_failure(status, self.provider.decode(status, raw), headers)
        return raw if status == 200 else b""

    async def _call(self, method: str, route: str, body: Any = None) -> Any:
        status, raw, headers = await self.provider.exchange(method, route, body)
        reply = self.provider.decode(status, raw)
        if status != 200 or not isinstance(reply, dict):
            raise wire.read_failure(status, reply, headers)
        self.is_proven = True
        return reply

    async def _patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        async def within_timeout() -> T:
            return await asyncio.wait_for(work(), self.provider.timeout)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type((Transient, TimeoutError)),
            stop=stop_after_delay(PATIENCE if self.is_proven else PATIENCE_UNPROVEN),
            wait=backoff,
            reraise=True,
        )
        try:
            return await retrying(within_timeout)
        except (Transient, TimeoutError, Rejected) as error:
            raise Stop(f"the Batch API: {error or 'timed out'}") from None
