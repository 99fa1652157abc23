"""Does no I/O on a hit, so a read's latency is the harness's own."""

from typing import ClassVar

from harness import Strategy


class NoIo(Strategy):
    values: ClassVar = {}

    async def read(self, query):
        if query.key not in self.values:
            self.values[query.key] = await query.load()
        return self.values[query.key]

    async def write(self, change):
        await change.commit()
