"""The write adds an outbox row in its own transaction, and a relay deletes.

Promises only that the TTL bounds the age. No committed write is lost, whatever dies. It is late by the relay's poll,
the late fill remains, and external writes go unnoticed.
"""

from datetime import timedelta

from harness import Change, Duration, Feed
from strategies._feed_deletes import FeedDeletes
from strategies.feeds.outbox import INSERT, TABLE, OutboxFeed


class Outbox(FeedDeletes):
    class Options(FeedDeletes.Options):
        poll: Duration = timedelta(milliseconds=20)

    async def setup(self) -> None:
        await self.db.execute(TABLE)

    async def write(self, change: Change) -> None:
        async with change.transaction() as transaction:
            await transaction.execute(INSERT, *change.row)

    def feed(self) -> Feed:
        return OutboxFeed(self.options.lag, self.options.poll)
