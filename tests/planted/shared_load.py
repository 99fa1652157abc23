"""Caches nothing, but concurrent reads share one load."""

import asyncio

from harness import Strategy


class Planted(Strategy):
    def __init__(self):
        self.loading = {}

    async def read(self, query):
        if query.key not in self.loading:
            self.loading[query.key] = task = asyncio.create_task(query.load())
            task.add_done_callback(lambda _: self.loading.pop(query.key))
        return await asyncio.shield(self.loading[query.key])

    async def write(self, change):
        await change.commit()
