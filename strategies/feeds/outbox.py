"""A relay that polls an outbox table.

It keeps no high-water mark, because a transaction can commit after one with a higher id and would be skipped.
It reads whatever is there, and removes a row once that has been handled.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta

from harness.feed import COLUMNS, Emit, Event, Feed

TABLE = f"CREATE TABLE outbox ({' int, '.join(COLUMNS)} bigint PRIMARY KEY)"
INSERT = f"INSERT INTO outbox VALUES ({', '.join(f'${place + 1}' for place in range(len(COLUMNS)))})"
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
                for row in rows:
                    self.emitted.add(row["write_id"])
                    emit(*row, None)
                if len(rows) < BATCH:
                    await self.source.pause(self.poll)
        finally:
            connection.terminate()

    def acknowledge(self, events: Sequence[Event]) -> None:
        self.handled.update(event.write_id for event in events)
