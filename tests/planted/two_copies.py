"""Leases, and now and then a read goes to a second copy of the entry."""

from strategies.lease import Lease


class Planted(Lease):
    async def read(self, query):
        if self.random.random() < 0.1:
            query.key += ":copy"
        return await super().read(query)

    async def write(self, change):
        await change.commit()
        await self.cache.delete(change.key, f"{change.key}:copy")
