"""A feed's connections, and its events on their way to the strategy."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import asyncpg

from harness.feed import Event
from harness.model.kinds import NONE
from harness.model.layout import Layout, subject_of
from harness.results.records import CONSUMER
from harness.seam.origin import Origin
from harness.servers import postgres, postgres_url


class PostgresSource:
    def __init__(self, url: str, schema: str) -> None:
        self.schema = schema
        self.application = f"{schema}_feed"
        self.options = postgres_url.for_feed(url, self.application)
        self.url = postgres_url.as_url(self.options)
        self.queries = 0
        self._given_url = url

    async def connect(self) -> asyncpg.Connection:
        return await postgres.connect(self._given_url, self.schema, self.application)

    async def pause(self, interval: timedelta) -> None:
        await asyncio.sleep(interval.total_seconds())


class Delivery(Origin):
    actor = CONSUMER

    def __init__(self, events: Sequence[Event]) -> None:
        self._writes = {subject_of(group.key): event.write_id for event in events for group in event.groups}

    def write_for(self, subject: int) -> int:
        return self._writes.get(subject, NONE)


def event_for(layout: Layout, row: Sequence[int], position: Any = None) -> Event:
    product, *versions, write_id = row
    return Event(*layout.outdated(product, versions), write_id, position)
