"""Keeps its entries under other names, and has no peek()."""

from strategies.ttl_only import TtlOnly


class Planted(TtlOnly):
    async def read(self, query):
        query.key += ":mine"
        return await super().read(query)
