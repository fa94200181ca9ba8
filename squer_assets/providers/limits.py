"""Limits that hold across processes: a budget, and requests and tokens a minute."""

import asyncio
import fcntl
import math
import os
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from squer_assets.errors import SquerError
from squer_assets.files import locked
from squer_assets.hashing import digest
from squer_assets.providers.base import Provider, Reply, Request
from squer_assets.providers.failures import Lost, RateLimited, Stop, Unreachable
from squer_assets.providers.prices import Usage

MARGIN = 2


class CapReached(Stop):
    """The budget or the number of calls is used up."""


@contextmanager
def _counters(path: Path, count: int) -> Iterator["array[float]"]:
    """Numbers in a file, which one process at a time reads and changes."""
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        numbers = array("d", os.read(file, 8 * count).ljust(8 * count, b"\0"))
        yield numbers
        os.pwrite(file, numbers, 0)
    finally:
        os.close(file)


def prompt_bytes(provider: Provider, request: Request) -> int:
    """The size of what is sent. No tokenizer makes more tokens than bytes, and most a quarter."""
    extras = [getattr(provider, name, None) or "" for name in ("tools", "json_schema")]
    return len(f"{request.messages}{extras}".encode(errors="replace")) - 8


def likely_tokens(size: int, request: Request) -> int:
    return max(1, size // 4 - 2 * len(request.messages))


@dataclass(frozen=True)
class Caps:
    """All cells that share a `ledger` file share these caps."""

    ledger: Path
    budget_usd: float | None = None
    max_calls: int | None = None


class Budget:
    """Sets a call's worst cost aside before it is made, and books its real cost after.

    The ledger holds the calls made, the dollars spent, the dollars set aside, the calls in flight,
    and how much of what is set aside is for calls of unknown cost. A process with calls in flight
    shares a lock on a file beside it, so those of a killed process can be told from live ones.
    """

    def __init__(self, caps: Caps, provider: Provider) -> None:
        self.provider, self.ledger = provider, caps.ledger
        self.dollars = math.inf if caps.budget_usd is None else caps.budget_usd
        self.calls = math.inf if caps.max_calls is None else caps.max_calls
        self.is_priced = provider.price(Usage(1, 1)) is not None
        self.dearest, self.longest, self.answers = 0.0, 0, 0
        self.in_flight, self.blind = 0, 0.0  # this process's part of the ledger's last two
        self.lock_path = caps.ledger.with_suffix(".flying")
        self.lock: IO[str] | None = None
        caps.ledger.parent.mkdir(parents=True, exist_ok=True)

    def worst_cost(self, request: Request, margin: float) -> float | None:
        """Without a token cap: `margin` times the longest answer so far, and None before any."""
        cap = self.provider.token_cap
        if self.dollars == math.inf:
            return 0.0
        if not self.answers and not (cap and self.is_priced):
            return None
        usage = Usage(prompt_bytes(self.provider, request), cap or int(self.longest * margin))
        cost = self.provider.price(usage)
        if cost is None:  # the provider may report its own costs
            return self.dearest * margin
        return cost if self.longest else max(cost, self.dearest)

    def try_reserve(self, cost: float | None) -> float | None:
        """The sum set aside, or None if calls in flight may yet leave room for it."""
        with _counters(self.ledger, 5) as book:
            if book[3] and not self.in_flight and self._are_holders_dead():
                calls, spent, held, in_flight, blind = book  # they count as lost replies do
                book[:] = array("d", [calls + in_flight, spent + held - blind, 0, 0, 0])
            calls, spent, held, in_flight, blind = book
            left = self.dollars - spent - held
            needed = max(left, 1e-12) if cost is None else cost  # an unknown cost goes alone
            if calls + in_flight + 1 <= self.calls and needed <= left:
                unknown = needed if cost is None else 0.0
                book[2:] = array("d", [held + needed, in_flight + 1, blind + unknown])
                self.in_flight, self.blind = self.in_flight + 1, self.blind + unknown
                if not self.lock:
                    self.lock = self.lock_path.open("a+")
                    fcntl.flock(self.lock, fcntl.LOCK_SH)
                return needed
        if in_flight:
            return None
        raise self._reached(calls, spent)

    async def reserve(self, request: Request) -> float:
        deadline = time.monotonic() + 600  # a batch holds for hours
        while (held := self._try_request(request)) is None:
            if time.monotonic() > deadline:
                raise CapReached("what is left of the budget is held by another cell's calls")
            await asyncio.sleep(0.005)
        return held

    def settle(self, held: float, outcome: Reply | SquerError | None) -> None:
        """Book an attempt. One that may have been billed, for an unknown sum, counts its worst."""
        cost = 0.0
        if isinstance(outcome, Reply):
            unknown = held if self.is_priced else 0.0
            cost = unknown if outcome.cost_usd is None else outcome.cost_usd
            self.answers += 1
            self.dearest = max(self.dearest, cost)
            self.longest = max(self.longest, outcome.output_tokens or 0)
        elif isinstance(outcome, Lost) and self.is_priced:
            billed = self.provider.price(outcome.bill.usage if outcome.bill else None)
            is_bound = self.answers or self.provider.token_cap  # else `held` is all that is left
            cost = held * bool(is_bound) if billed is None else billed
        was_served = not isinstance(outcome, RateLimited | Unreachable)
        with _counters(self.ledger, 5) as book:
            calls, spent, all_held, in_flight, blind = book
            still_held = all_held - held if in_flight > 1 else 0.0
            book[:2] = array("d", [calls + was_served, spent + cost])
            book[2:] = array("d", [still_held, max(in_flight - 1, 0), blind - self.blind])
            self.in_flight, self.blind = self.in_flight - 1, 0.0
            if self.lock and not self.in_flight:
                self.lock.close()
                self.lock = None
            if not book[3]:
                self.lock_path.unlink(missing_ok=True)

    def _try_request(self, request: Request) -> float | None:
        """While few answers are known, a wide margin keeps few calls in flight. It must not end
        the run: with none in flight, the plain margin is enough."""
        wide = MARGIN + 32 / max(self.answers, 1)
        try:
            return self.try_reserve(self.worst_cost(request, wide))
        except CapReached:
            return self.try_reserve(self.worst_cost(request, MARGIN))

    def _are_holders_dead(self) -> bool:
        try:
            with locked(self.lock_path, wait=False):
                self.lock_path.unlink()
        except BlockingIOError:
            return False
        return True

    def _reached(self, calls: float, spent: float) -> CapReached:
        if calls >= self.calls:
            return CapReached(f"the limit of {self.calls:,} calls is reached")
        return CapReached(
            f"the budget of ${self.dollars:g} has no room for another call (${spent:.4g} is spent)"
        )


class RateLimit:
    """Spaces requests evenly. Two shared clocks say when the next request and token are due."""

    def __init__(self, folder: Path, provider: Provider) -> None:
        self.path, self.provider = folder / f"rate-{digest(provider.endpoint)}", provider
        self.per_request = 60 / (provider.requests_per_minute or math.inf)
        self.per_token = 60 / (provider.tokens_per_minute or math.inf)
        self.last_output = 0
        folder.mkdir(parents=True, exist_ok=True)

    async def wait(self, request: Request) -> int:
        """Wait for this request's turn. Returns the tokens that were counted for it."""
        tokens = likely_tokens(prompt_bytes(self.provider, request), request)
        tokens += self.provider.token_cap or self.last_output
        with _counters(self.path, 2) as due:
            now = time.time()
            start = max(*due, now - 0.01)  # a late wake-up does not lower the rate
            due[:] = array("d", [start + self.per_request, start + tokens * self.per_token])
        await asyncio.sleep(start - now)
        return tokens

    def correct(self, counted: int, reply: Reply) -> None:
        if self.per_token and reply.usage:
            self.last_output = reply.usage.output
            used = reply.usage.input + reply.usage.output
            if used > counted:
                with _counters(self.path, 2) as due:
                    due[1] += (used - counted) * self.per_token
