"""Never invalidate: entries expire.

Promises only that the TTL bounds the age. It takes no race: each write leaves a cached value stale until it expires.
"""

from harness import WITHIN_TTL, Change, Strategy


class TtlOnly(Strategy):
    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        await change.commit()
