"""A user who just wrote reads that product and its pages from the primary for a while.

Promises read-your-writes on top of its base's promises; other users see the base's staleness. With a window shorter
than the TTL plus the slowest fill it promises no more than its base.
"""

from harness import Query
from strategies._own_writes import OwnWrites


class RywBypass(OwnWrites):
    async def read(self, query: Query) -> bytes:
        wrote, _ = self.recall(query)
        return await (query.load(primary=True) if wrote else self.base.read(query))
