"""Changes the last byte of what it returns."""

from strategies.delete_after import DeleteAfter


class Planted(DeleteAfter):
    async def read(self, query):
        return (await super().read(query))[:-1] + b"!"
