"""The write's own result stays in the user's session, and wins over an older cached value.

Promises read-your-writes on top of its base's promises; other users see the base's staleness. With a window shorter
than the TTL plus the slowest fill it promises no more than its base.
"""

from harness import Query, version_of
from strategies._own_writes import OwnWrites


class RywReturn(OwnWrites):
    async def read(self, query: Query) -> bytes:
        wrote, own = self.recall(query)
        if wrote and own is None:  # a page, or a write that failed: the session has no value for it
            return await query.load(primary=True)
        # The cache is still asked, or the user would miss other users' later writes for the whole window.
        value = await self.base.read(query)
        return own if own and version_of(own) > version_of(value) else value
