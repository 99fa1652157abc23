"""Versioned keys whose counter restarts at zero once it is evicted."""

from strategies.versioned_keys import VersionedKeys


class Planted(VersionedKeys):
    async def read(self, query):
        query.key = f"{query.key}:v{int(await self.cache.get(f'{query.group}:counter') or 0)}"
        return await super(VersionedKeys, self).read(query)
