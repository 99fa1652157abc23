"""Delete, then commit.

Promises only that the TTL bounds the age. Any read between the delete and the commit puts the old value back.
"""

from harness import WITHIN_TTL, Change, Strategy


class DeleteBefore(Strategy):
    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        await self.cache.delete(*change.keys)
        await change.commit()
