"""The one layer between requests and any provider: concurrency, retries, limits and cost."""

import asyncio
import random
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from time import monotonic

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from squer_assets.errors import SquerError, redact
from squer_assets.providers.base import Provider, Reply, Request
from squer_assets.providers.failures import Lost, Rejected, Stop, TimedOut, Transient
from squer_assets.providers.limits import Budget, Caps, RateLimit
from squer_assets.providers.prices import Usage
from squer_assets.providers.throttle import Throttle

ATTEMPTS = 10
TIMEOUTS = 3  # a call that timed out may have been billed, so fewer of those
REJECTIONS = 25  # in a row and before any answer: the fault is then not in the cases

OnResult = Callable[[str, Reply | SquerError], None]  # called with the request's key
OnWaste = Callable[[str, Reply], None]  # the same, for a reply that was billed but is unusable


def backoff(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    jittered = random.uniform(0.5, 1) * min(0.025 * 2.0 ** min(state.attempt_number, 10), 2)
    return max(jittered, getattr(error, "retry_after", None) or 0)


class Caller:
    """Sends requests and hands over each result as it arrives."""

    def __init__(
        self,
        provider: Provider,
        on_result: OnResult,
        on_waste: OnWaste,
        shared: Path,
        caps: Caps | None,
    ) -> None:
        self.provider, self.on_result, self.on_waste = provider, on_result, on_waste
        self.budget = Budget(caps, provider) if caps and not provider.is_free else None
        is_limited = provider.requests_per_minute or provider.tokens_per_minute
        self.rate = RateLimit(shared, provider) if is_limited else None
        self.turn = asyncio.Lock()
        self.stop: BaseException | None = None
        self.rejections = 0
        self.model_version = provider.model_version
        self.tasks: set[asyncio.Task[None]] = set()
        self.sending: set[asyncio.Task[None]] = set()

    async def ask(self, requests: Iterable[Request], failed_before: int) -> None:
        """Raises Stop if the run cannot go on, once the calls in flight have come back."""
        self.bearable = REJECTIONS + failed_before
        self.provider.price(Usage(1, 1))  # loads the price table, which must not count as latency
        self.throttle = Throttle(self.provider.concurrency, failed_before)
        self._start(self._dispatch(requests))
        try:
            while self.tasks:
                await asyncio.wait(self.tasks)
        finally:
            for task in self.tasks:
                task.cancel()
        if self.stop:
            raise self.stop

    def priced(self, reply: Reply) -> Reply:
        reply.model_version = reply.checked().model_version or self.model_version
        if reply.cost_usd is None:
            reply.cost_usd = self.provider.price(reply.usage)
        return reply.settle()

    def book(self, key: str, held: float | None, outcome: Reply | SquerError | None) -> None:
        """Account for an attempt, for which the budget may have `held` a sum."""
        if self.budget and held is not None:
            self.budget.settle(held, outcome)
        if isinstance(outcome, Lost) and outcome.bill:
            self.on_waste(key, self.priced(outcome.bill))

    def _start(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self.tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.stop = self.stop or task.exception()
            for waiting in self.tasks - self.sending:  # those being sent are paid for: let them end
                waiting.cancel()

    async def _dispatch(self, requests: Iterable[Request]) -> None:
        for request in requests:
            ticket = await self._admit(request)
            self.sending.add(self._start(self._answer(request, ticket)))

    async def _admit(self, request: Request) -> tuple[float, int]:
        """Wait for every limit. Returns the dollars and the tokens set aside."""
        async with self.turn:
            await self.throttle.enter()
            tokens = await self.rate.wait(request) if self.rate else 0
            if self.stop:
                raise self.stop
            return await self.budget.reserve(request) if self.budget else 0.0, tokens

    async def _answer(self, request: Request, ticket: tuple[float, int]) -> None:
        result: Reply | SquerError
        sent_at = monotonic()
        try:
            try:
                result = await self._attempt(request, ticket)
            except Transient as error:  # most calls never get here, and skip tenacity's overhead
                result = await self._retry(request, error, sent_at)
        except (Transient, Rejected) as error:
            result = error
        try:
            self.on_result(request.key, result)
        except OSError as error:  # answers cannot be stored, so send no more
            self.stop = self.stop or error
            raise
        if isinstance(result, Rejected) and not self.throttle.is_proven:
            self.rejections += 1
            if self.rejections >= self.bearable and not self.throttle.active:
                raise Stop(f"the first {self.rejections} requests all failed. {result}")
            self.throttle.is_down = self.rejections >= self.bearable

    async def _retry(self, request: Request, first: Transient, sent_at: float) -> Reply:
        counted: list[Transient] = []

        def is_exhausted(state: RetryCallState) -> bool:
            error = state.outcome.exception() if state.outcome else None
            assert isinstance(error, Transient)
            if self.throttle.failed(error, sent_at if state.attempt_number == 1 else None):
                counted.append(error)
            timeouts = sum(isinstance(failure, TimedOut) for failure in counted)
            return len(counted) >= ATTEMPTS or timeouts >= TIMEOUTS or self.stop is not None

        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(Transient), stop=is_exhausted, wait=backoff, reraise=True
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                return await self._attempt(request, await self._admit(request))
        raise AssertionError("tenacity returns or raises")

    async def _attempt(self, request: Request, ticket: tuple[float, int]) -> Reply:
        task = asyncio.current_task()
        outcome: Reply | SquerError | None = None
        assert task
        self.sending.add(task)
        try:
            reply = outcome = await self._send(request)
        except SquerError as error:
            outcome = error
            self.stop = self.stop or (error if isinstance(error, Stop) else None)
            raise
        finally:
            self.sending.discard(task)
            self.throttle.leave()
            self.book(request.key, ticket[0], outcome)
        self.throttle.answered()
        if self.rate:
            self.rate.correct(ticket[1], reply)
        return reply

    async def _send(self, request: Request) -> Reply:
        provider, started = self.provider, monotonic()
        try:
            async with asyncio.timeout(provider.timeout):
                reply = Reply.of(await provider.invoke(provider.send_prompt, request))
        except SquerError:
            raise
        except TimeoutError:
            raise TimedOut(f"timed out after {monotonic() - started:.3g} s") from None
        except ConnectionError as error:
            raise Lost(redact(f"{type(error).__name__}: {error}")) from None
        except Exception as error:
            raise Rejected(redact(f"{type(error).__name__}: {error}")) from None
        if reply.latency_ms is None:
            reply.latency_ms = (monotonic() - started) * 1000
        return self.priced(reply)
