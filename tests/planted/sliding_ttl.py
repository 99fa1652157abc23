"""Each hit renews the TTL."""

from strategies.delete_after import DeleteAfter


class Planted(DeleteAfter):
    async def read(self, query):
        return await self.cache.getex(query.key, px=self.ttl) or await super().read(query)
