"""A relay that polls an outbox table.

It keeps no high-water mark, because a transaction can commit after one with a higher id and would be skipped.
It reads whatever is there, and removes a row once that has been handled.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta

from harness.feed import Emit, Event, Feed

TABLE = "CREATE TABLE outbox (product int, version int, category_version int, write_id bigint PRIMARY KEY)"
INSERT = "INSERT INTO outbox VALUES ($1, $2, $3, $4)"
BATCH = 2000
POLL = f"""
WITH removed AS (DELETE FROM outbox WHERE write_id = ANY($1))
SELECT * FROM outbox WHERE write_id NOT IN (SELECT unnest($2::bigint[])) LIMIT {BATCH}
"""


class OutboxFeed(Feed):
    sees_external_writes = False

    def __init__(self, lag: timedelta, poll: timedelta) -> None:
        super().__init__(lag)
        self.poll, self.quiet = poll, self.quiet + poll
        self.emitted: set[int] = set()
        self.handled: set[int] = set()

    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        connection = await self.source.connect()
        try:
            connected()
            while True:
                handled = set(self.handled)
                rows = await connection.fetch(POLL, handled, self.emitted)
                self.source.queries += 1
                self.handled -= handled
                self.emitted -= handled
                for product, version, category_version, write_id in rows:
                    self.emitted.add(write_id)
                    emit(product, version, category_version, write_id, None)
                if len(rows) < BATCH:
                    await self.source.pause(self.poll)
        finally:
            connection.terminate()

    def acknowledge(self, events: Sequence[Event]) -> None:
        self.handled.update(event.write_id for event in events)
