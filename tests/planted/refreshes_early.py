"""Leases, and a read replaces an entry that has little time left."""

from datetime import timedelta

from strategies.lease import Lease


class Planted(Lease):
    async def read(self, query):
        if await self.peek(query) and 0 <= await self.cache.pttl(query.key) < self.ttl / timedelta(milliseconds=4):
            await self.cache.delete(query.key)
        return await super().read(query)
