"""A node of the trial, whose calls are noted and may be held."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from harness.proxy.link import Flight
from harness.proxy.loads import Loads
from harness.service.instance import Instance
from harness.service.requests import BadAnswer, Caller, advice_on_a_write
from harness.service.rows import Rows

SECONDS_TO_SETTLE = 0.04  # for calls that it does not await
_SECONDS_FOR_A_REQUEST = 20


class Watcher:
    """A tap. As it starts, it lets everything pass."""

    def __init__(self, loads: Loads) -> None:
        self.loads = loads
        self.flights: list[Flight] = []
        self.has_reached_postgres = False
        self.holds_call: Callable[[Flight], bool] = lambda _: False
        self.holds_answer: Callable[[Flight], bool] = lambda _: False
        self.held: asyncio.Queue[Flight] = asyncio.Queue()

    def asked(self, flight: Flight) -> None:
        self.flights += [] if flight.is_free else [flight]
        self.has_reached_postgres |= not flight.commands
        self.held.put_nowait(flight) if self.holds_call(flight) else flight.send()

    def answered(self, flight: Flight) -> None:
        self.held.put_nowait(flight) if self.holds_answer(flight) else flight.hand_over()

    def lost(self, flight: Flight) -> None:
        pass

    async def next_held(self, request: asyncio.Future[Any]) -> Flight | None:
        """None once the request has ended."""
        taking = asyncio.ensure_future(self.held.get())
        await asyncio.wait([request, taking], return_when=asyncio.FIRST_COMPLETED)
        return None if taking.cancel() else taking.result()

    def release(self) -> None:
        self.holds_call = self.holds_answer = lambda _: False
        while not self.held.empty():
            flight = self.held.get_nowait()
            flight.hand_over() if flight.answered_ns else flight.send()


class WatchedNode:
    caller: Caller

    def __init__(self, instance: Instance, watcher: Watcher) -> None:
        self.instance, self.watcher = instance, watcher

    async def ready(self, rows: Rows) -> Caller:
        self.caller = await self.instance.ready(rows)
        return self.caller

    def read(self, item: int) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self.answer_to(self.caller.read(item, {})))

    def write(self, item: int, value: int) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self.answer_to(self.caller.write(item, value, {})))

    async def answer_to(self, request: Awaitable[Any]) -> Any:
        try:
            return await asyncio.wait_for(request, _SECONDS_FOR_A_REQUEST)
        except TimeoutError:
            raise self.instance.failure(f"runs, but a request got no answer in {_SECONDS_FOR_A_REQUEST} s") from None
        except (OSError, BadAnswer) as error:
            raise self.instance.failure(f"runs, but a request failed. {error}{advice_on_a_write(error)}") from None
