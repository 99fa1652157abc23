"""A strategy's real feed. It reports each commit at once, and the explorer decides when that is delivered."""

import asyncio
from datetime import timedelta
from typing import Any

import asyncpg

from harness.feed import Event, Feed
from harness.model.layout import FIRST_WRITE_ID, Layout
from harness.seam.feeds import PostgresSource, event_for


class _OnDemand(PostgresSource):
    """A feed that polls does so only when the explorer expects something, so it never really sleeps."""

    def __init__(self, url: str, schema: str) -> None:
        super().__init__(url, schema)
        self.polls = False
        self._idle, self._wanted = asyncio.Event(), asyncio.Event()

    async def pause(self, interval: timedelta) -> None:
        self.polls = True
        self._idle.set()
        await self._wanted.wait()
        self._wanted.clear()

    async def poll_once(self) -> None:
        await self._idle.wait()
        self._idle.clear()
        self._wanted.set()
        await self._idle.wait()


class Events:
    def __init__(self, feed: Feed, url: str, layout: Layout) -> None:
        self._feed, self._layout = feed, layout
        feed.source = self._source = _OnDemand(url, layout.name)
        self._heard: list[Event] = []
        self._news = asyncio.Event()
        self._streaming: asyncio.Task[None] | None = None

    async def start(self, connection: asyncpg.Connection) -> None:
        await self._feed.install(connection)
        connected = asyncio.Event()
        self._streaming = asyncio.create_task(self._feed.stream(self._receive, connected.set))
        await asyncio.wait_for(connected.wait(), 30)
        await asyncio.sleep(0.05)  # a polling feed shows itself by pausing

    async def stop(self) -> None:
        if self._streaming:
            self._streaming.cancel()
            await asyncio.wait([self._streaming])

    async def after_change(self, expected: int | None) -> list[Event]:
        """What the feed has to report now. One that streams is awaited until it has the `expected` write."""
        if self._source.polls:
            await self._source.poll_once()
        while expected and not self._source.polls and all(event.write_id != expected for event in self._heard):
            self._news.clear()
            await self._news.wait()
        events, self._heard = self._heard, []
        if events:
            self._feed.acknowledge(events)
            if self._source.polls:
                await self._source.poll_once()
        return events

    def _receive(self, *row_and_position: Any) -> None:
        event = event_for(self._layout, row_and_position[:-1], row_and_position[-1])
        if event.write_id != FIRST_WRITE_ID:  # those are resets
            self._heard.append(event)
            self._news.set()
