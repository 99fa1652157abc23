"""What the plain feed strategies share: the writer only commits, and the consumer deletes."""

from collections.abc import Sequence
from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Event, Strategy


class FeedDeletes(Strategy):
    class Options(Strategy.Options):
        lag: Duration = timedelta()  # added to each event, as a hop through Kafka would

    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        await change.commit()

    async def on_changes(self, events: Sequence[Event]) -> None:
        await self.cache.delete(*dict.fromkeys(key for event in events for key in event.keys))
