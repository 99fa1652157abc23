"""Leases, and the writer finds what to delete with SCAN."""

from strategies.lease import Lease


class Planted(Lease):
    async def write(self, change):
        await change.commit()
        cursor = None
        while cursor != 0:
            cursor, found = await self.cache.scan(cursor or 0, match=change.key, count=100)
            if found:
                await self.cache.unlink(*found)
