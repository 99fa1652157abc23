"""Commit, then delete: classic cache-aside.

Promises only that the TTL bounds the age. A reader that loaded before the commit and fills after the delete puts
the old value back: the late fill.
"""

from harness import WITHIN_TTL, Change, Strategy


class DeleteAfter(Strategy):
    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        await change.commit()
        await self.cache.delete(*change.keys)
