"""Caches every product under one key."""

from strategies.delete_after import DeleteAfter


class Planted(DeleteAfter):
    async def read(self, query):
        query.key = f"{self.prefix}shared"
        return await super().read(query)
