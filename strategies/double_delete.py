"""Commit, delete, and delete again after a delay, from an in-memory timer.

Promises only that the TTL bounds the age. The second delete removes late fills, unless a fill takes longer than the
delay or the timer dies with its node.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Strategy


class DoubleDelete(Strategy):
    class Options(Strategy.Options):
        delay: Duration = timedelta(milliseconds=500)

    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        await change.commit()
        try:
            await self.cache.delete(*change.keys)
        finally:  # also if the first delete failed
            self.later(self.options.delay, self.cache.delete, *change.keys)
