"""No cache: every read goes to the database. The control.

Promises no stale read. Only a lagging replica breaks that.
"""

from harness import ANYTHING, Change, Promise, Query, Strategy


class NoCache(Strategy):
    promises = (Promise("never_stale", despite=ANYTHING - {"replica"}),)

    async def read(self, query: Query) -> bytes:
        return await query.load()

    async def write(self, change: Change) -> None:
        await change.commit()
