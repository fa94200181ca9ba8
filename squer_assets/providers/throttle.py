"""Find the pace that a service accepts, and tell an outage from a bad request."""

import asyncio
import math
from contextlib import suppress
from time import monotonic

from squer_assets.providers.failures import RateLimited, Stop, TimedOut, Transient, Unreachable

OUTAGE_AFTER = 8  # first attempts that fail in a row
PATIENCE = 600  # seconds without an answer, from a service that has given one
PATIENCE_UNPROVEN = 3  # the same, from one that has not
PATIENCE_LIMITED = 90  # the same, from one that only asks to slow down; limits go by the minute


class Throttle:
    """Admits one call at a time: within a concurrency limit, and at a pace once one is known."""

    def __init__(self, ceiling: int, failed_before: int) -> None:
        self.bearable = OUTAGE_AFTER + failed_before
        self.ceiling, self.limit, self.active = ceiling, float(ceiling), 0
        self.freed = asyncio.Event()
        self.ramp_from = self.counted_from = monotonic()
        self.paused_until = self.next_at = self.answered_at = 0.0
        self.admitted = 0  # since `counted_from`
        self.window: float | None = None  # the seconds to spread `admitted` over, after a refusal
        self.pace: float | None = None
        self.failing_since: float | None = None
        self.first_failures = self.refusals = 0
        self.is_proven = self.is_down = False

    async def enter(self) -> None:
        """Wait until a call may start. Callers take turns."""
        while True:
            now = monotonic()
            # The start is eased in over 0.15 s, so that a limit is met by few requests.
            limit = min(self.limit, 8 * 2 ** min((now - self.ramp_from) / 0.05, 20))
            if (delay := max(self.paused_until, self.next_at) - now) > 0:
                await asyncio.sleep(delay)
            elif self.active + 1 > (1 if self.is_down else limit):
                self.freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.02 if limit < self.limit else None):
                        await self.freed.wait()
            else:
                break
        if self.window:
            # Between two refusals the service admits exactly its rate, whatever its burst.
            self.pace = self.admitted / self.window if self.admitted >= 10 else None
            self.admitted, self.window = 0, None
        if self.pace:
            probing = 1.1 * 1.02 ** min(now - self.paused_until, 600)
            self.next_at = max(self.next_at, now - 0.02) + 1 / (self.pace * probing)
        self.active += 1
        self.admitted += 1

    def leave(self) -> None:
        self.active -= 1
        self.freed.set()

    def answered(self) -> None:
        if self.is_down:
            self.ramp_from, self.paused_until = monotonic(), 0.0
        self.answered_at = monotonic()
        self.is_proven, self.is_down, self.failing_since = True, False, None
        self.first_failures = self.refusals = 0
        self.limit = min(self.ceiling, self.limit + 1 / self.limit)

    def failed(self, error: Transient, first_sent: float | None) -> bool:
        """Whether the failure counts against its request. Stop, if waiting has no more point.

        `first_sent` is when the request was sent, if this was its first attempt. One sent before
        the latest answer says nothing about an outage: bad requests may simply be slow to fail.
        """
        now = monotonic()
        self.failing_since = self.failing_since or now
        if (error.retry_after or 0) > PATIENCE:
            raise Stop(f"the service asks for a wait of {error.retry_after:.0f} s. {error}")
        if isinstance(error, RateLimited):
            self._slow_down(now, error.retry_after)
            patience = PATIENCE if self.is_proven else PATIENCE_LIMITED
        else:
            if isinstance(error, TimedOut):
                self.limit = max(1, self.limit / 2)
            self.first_failures += (first_sent or 0) > self.answered_at
            self.is_down |= isinstance(error, Unreachable) or self.first_failures >= self.bearable
            if not self.is_down:
                return True
            lull = min(max(0.1, (now - self.failing_since) / 8), 5)
            self.paused_until = max(self.paused_until, now + max(lull, error.retry_after or 0))
            patience = PATIENCE if self.is_proven else PATIENCE_UNPROVEN
        if now - self.failing_since > patience and self.active <= 1:
            waited = math.ceil(now - self.failing_since)
            raise Stop(f"no answer in {waited} s of trying. {error}")
        return isinstance(error, TimedOut)

    def _slow_down(self, now: float, retry_after: float | None) -> None:
        self.admitted -= 1
        wait = min(0.25 * 2**self.refusals, 15) if retry_after is None else retry_after
        if self.window is None and now >= self.paused_until:  # the first refusal of a wave
            self.window = max(now - self.counted_from + (0 if self.paused_until else wait), 0.001)
            self.counted_from = now
            self.limit = max(1, min(self.limit / 2, self.active + 2))
            self.refusals += 1
        elif retry_after is None:
            return
        self.paused_until = max(self.paused_until, now + wait)
