"""Fails on one product, and hangs on another."""

import asyncio

from harness import Promise
from strategies.no_cache import NoCache


class Planted(NoCache):
    promises = (Promise("never_stale"),)

    async def read(self, query):
        if query.key.endswith(":1"):
            raise LookupError("no such shelf")
        if query.key.endswith(":7"):
            await asyncio.Event().wait()
        return await query.load()
