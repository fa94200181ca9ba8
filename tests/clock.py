"""A clock for the calls' event loop, so that their pacing is the same on a machine of any speed."""

import asyncio
import random
import selectors

from squer_assets.providers import calls, throttle
from squer_assets.providers.openai import OpenAI


class Clock:
    """It stands still while a request is on the wire, and otherwise jumps to the next timer.

    A reply takes 10 ms, or the seconds in its `Takes` header.
    """

    def __init__(self, monkeypatch):
        self.now, self.on_the_wire = 1.0, 0
        clock, exchange = self, OpenAI.exchange

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if clock.on_the_wire or timeout is None:
                    return super().select(timeout and None)
                clock.now += max(timeout, 1e-6)
                return super().select(0)

        class Loop(asyncio.SelectorEventLoop):
            def time(self):
                return clock.now

        async def timed(*arguments):
            self.on_the_wire += 1
            try:
                status, raw, headers = await exchange(*arguments)
            finally:
                self.on_the_wire -= 1
            await asyncio.sleep(float(headers.get("Takes", 0.01)))
            return status, raw, headers

        monkeypatch.setattr(asyncio.events, "new_event_loop", lambda: Loop(Selector()))
        monkeypatch.setattr(OpenAI, "exchange", timed)
        monkeypatch.setattr(calls, "random", random.Random(0))
        for module in (calls, throttle):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)
