"""Cache-aside with the cashews library, on its own connection to Redis.

Promises only that the TTL bounds the age. Like any delete after commit, it suffers the late fill.
"""

from cashews import Cache

from harness import WITHIN_TTL, Change, Query, Strategy


class CashewsDeleteAfter(Strategy):
    promises = (WITHIN_TTL,)

    def __init__(self) -> None:
        self.library = Cache()
        self.library.setup(self.redis_url, suppress=False, max_connections=200)

        @self.library(ttl=self.ttl, key="{query.key}", protected=False)
        async def product(query: Query) -> bytes:
            return await query.load()

        self.product = product

    async def read(self, query: Query) -> bytes:
        return await self.product(query)

    async def write(self, change: Change) -> None:
        await change.commit()
        await self.library.delete_many(*change.keys)

    async def peek(self, query: Query) -> bytes | None:
        return await self.library.get(query.key)
