"""Entries are named after the row's version, which each read asks the database for.

Promises no stale read, whoever writes and whatever fails: there is no invalidation to lose. Every read costs a
database query, so it pays only where the value is much dearer than its version.
"""

from harness import ANYTHING, Change, Promise, Query, Strategy, version_of


class VersionedKeysDb(Strategy):
    promises = (Promise("never_stale", despite=ANYTHING),)

    async def read(self, query: Query) -> bytes:
        version = await query.version()
        value = await self.cache.get(f"{query.key}:v{version}")
        if value is None:
            value = await query.load()
            if version_of(value) < version:  # a replica is behind
                value = await query.load(primary=True)
            await self.cache.set(f"{query.key}:v{version_of(value)}", value, px=self.ttl)
        return value

    async def write(self, change: Change) -> None:
        await change.commit()

    async def peek(self, query: Query) -> bytes | None:
        return await self.cache.get(f"{query.key}:v{await query.version()}")
