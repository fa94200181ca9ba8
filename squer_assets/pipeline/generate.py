"""The step that gets a cell's answers: from its last attempt, from the store, or by calling."""

import asyncio
import json
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from squer_assets.errors import SquerError, mask_keys, redact
from squer_assets.lake.answers import AnswerStore, well_formed
from squer_assets.lake.layout import ANSWERS, TABLES
from squer_assets.lake.store import schema
from squer_assets.pipeline.attempts import Attempt, last_attempt, next_attempt, outputs_of
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.eval_sets import freeze
from squer_assets.project.tables import CHUNK
from squer_assets.providers import Reply
from squer_assets.providers.base import plain
from squer_assets.providers.calls import Caller
from squer_assets.providers.failures import Rejected, Stop
from squer_assets.providers.limits import Caps
from squer_assets.providers.local import Transformers
from squer_assets.providers.openai import OpenAI
from squer_assets.providers.openai_batch import Batches

_REPLY = [name for name in ANSWERS if name in Reply.__slots__]
_FAILURE = {"request_key": pl.String, "error": pl.String, "is_rejected": pl.Boolean}


@dataclass
class Progress:
    """Counted in answers that are distinct requests. Another thread may read it at any time."""

    total: int = 0
    reused: int = 0
    done: int = 0
    errors: int = 0


def paid_by(cell: Cell, attempt: Attempt) -> str | None:
    """The one run whose stored answers this attempt may use, or None if any will do."""
    return attempt.run_id if attempt.is_fresh or not cell.provider.is_reusable else None


def open_requests(cell: Cell, last: Attempt | None, attempt: Attempt) -> pl.DataFrame:
    """The rows of the cell's grid that earlier attempts at this run have not answered."""
    if last is None or attempt.number == 1:
        return cell.grid
    failed = outputs_of(cell, last).filter(status="error").select("case_id", "sample").collect()
    return cell.grid.join(failed, on=failed.columns, how="semi", maintain_order="left")


def generate(cell: Cell, caps: Caps | None = None, progress: Progress | None = None) -> Attempt:
    progress = progress or Progress()
    if not cell.asking.limit:
        freeze(cell.lake, cell.eval_set)
    with cell.lake.lock("generate", cell.key):
        last = last_attempt(cell)
        if (attempt := next_attempt(cell, last)) is None:
            assert last
            return last
        facts = {
            "run_id": attempt.run_id,
            "model": cell.model,
            "is_fresh": attempt.is_fresh,
            "started_at": datetime.now(UTC),
        }
        wanted = open_requests(cell, last, attempt)
        progress.total = len(cell.grid)
        rows = (
            _read(cell, progress)
            if cell.is_recorded
            else _ask(cell, attempt, wanted, caps, progress)
        )
        if last and attempt.number > 1:
            gained = progress.reused + progress.done - (len(cell.grid) - len(wanted))
            if not gained and cell.provider.is_reusable:
                return last
            before = outputs_of(cell, last)
            facts["started_at"] = before.select(pl.first("started_at")).collect().item()
            kept = before.filter(pl.col("status") != "error").select(rows.collect_schema().names())
            rows = pl.concat([kept, rows], how="vertical_relaxed")
        cell.lake.write("outputs", cell.suite.name, attempt.part, rows, **facts)
        written = last_attempt(cell)
        assert written
        return written


def _row(reply: Reply) -> dict[str, Any]:
    row = {name: value for name in _REPLY if (value := getattr(reply, name)) is not None}
    if reply.data is not None:
        text = well_formed(json.dumps(reply.data, ensure_ascii=False, default=plain))
        if "NaN" in text or "Infinity" in text:  # which are not JSON
            text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
        row["data"] = mask_keys(text)
    return row


def _read(cell: Cell, progress: Progress) -> pl.LazyFrame:
    """Recorded answers are never stored for reuse: they are read again."""
    columns = schema({name: TABLES["outputs"][name] for name in [*_REPLY, "error", "is_rejected"]})
    version, frames = cell.model_version, []
    for chunk in cell.grid.iter_slices(CHUNK):
        rows = []
        for request in cell.requests(chunk):
            try:
                rows.append(
                    {
                        "model_version": version,
                        **_row(cell.provider.send_prompt(request).checked().settle()),
                    }
                )
                progress.done += 1
            except Rejected as error:
                rows.append({"status": "error", "error": str(error), "is_rejected": True})
                progress.errors += 1
        frames.append(chunk.hstack(pl.from_dicts(rows, schema=columns)))
    return pl.concat(frames).lazy().with_columns(spent_usd=0.0, is_reused=False)


def _ask(
    cell: Cell, attempt: Attempt, wanted: pl.DataFrame, caps: Caps | None, progress: Progress
) -> pl.LazyFrame:
    store, scope = AnswerStore(cell.lake, cell.fingerprint), paid_by(cell, attempt)
    failures: list[tuple[str, str, bool]] = []
    stop = None
    with store.claim(wanted["request_key"], attempt.run_id, scope) as (todo, keep):
        queue = wanted.filter(pl.col("request_key").is_in(todo.implode()))
        progress.reused = len(cell.grid) - len(queue)
        progress.total = progress.reused + len(todo)

        def on_result(key: str, result: Reply | SquerError) -> None:
            if isinstance(result, Reply):
                keep({"request_key": key, **_row(result)})
                progress.done += 1
            else:
                message = well_formed(redact(str(result)))[:1000]
                failures.append((key, message, isinstance(result, Rejected)))
                progress.errors += 1

        if len(todo):
            cell.provider.check()
            # In a random order, a run that stops early has a fair sample of the cases.
            queue = queue.unique("request_key").sample(fraction=1, shuffle=True)
            is_local = isinstance(
                cell.provider, Transformers
            )  # it takes all cores, and much memory
            try:
                with cell.lake.lock("local model") if is_local else nullcontext():
                    _run_loop(lambda: _send(cell, store, queue, on_result, caps))
            except Stop as error:
                stop = well_formed(redact(str(error)))
                if progress.reused + progress.done == len(cell.grid) - len(wanted):
                    raise Stop(stop) from None
    is_own = (pl.col("paid_by") == attempt.run_id) & pl.col("is_first")
    is_answered = pl.col("status").is_not_null()
    failed = pl.LazyFrame(failures, schema=_FAILURE, orient="row")
    return (
        wanted.with_columns(is_first=pl.col("request_key").is_first_distinct())
        .lazy()
        .join(
            store.find(wanted["request_key"], scope), "request_key", "left", maintain_order="left"
        )
        .join(failed, "request_key", "left", maintain_order="left")
        .select(
            "case_id",
            "sample",
            "request_key",
            *(name for name in _REPLY if name != "status"),
            status=pl.col("status").fill_null("error"),
            spent_usd=pl.when(is_own).then("cost_usd").otherwise(0.0),
            is_reused=is_answered & ~is_own,
            error=pl.when(~is_answered).then(pl.col("error").fill_null(f"stopped: {stop}")),
            is_rejected=pl.col("is_rejected").fill_null(False),
        )
    )


async def _send(
    cell: Cell,
    store: AnswerStore,
    queue: pl.DataFrame,
    on_result: Callable[[str, Reply | SquerError], None],
    caps: Caps | None,
) -> None:
    provider = cell.provider
    caller = Caller(provider, on_result, cell.lake.work, caps)
    async with provider.session():
        if isinstance(provider, OpenAI):
            batches = Batches(provider, caller, store.folder / "batches")
            if submitted := batches.submitted(queue["request_key"]):
                await batches.collect(submitted)
                sent = [key for keys in submitted.values() for key in keys]
                queue = queue.filter(~pl.col("request_key").is_in(sent))
            if provider.batch:
                return await batches.ask(cell.requests(queue))
        return await caller.ask(cell.requests(queue))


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
