"""An outbox that the nodes poll. A row stays until it has been handled."""

from datetime import timedelta

from harness import Strategy


class Planted(Strategy):
    poll_interval = timedelta(milliseconds=20)

    async def setup(self):
        await self.db.execute("CREATE TABLE jobs (id serial, key text); CREATE TABLE handled (id int)")

    async def write(self, change):
        async with change.transaction() as transaction:
            await transaction.execute("INSERT INTO jobs (key) VALUES ($1)", change.key)

    async def poll(self):
        if jobs := await self.db.fetch("SELECT id, key FROM jobs WHERE id NOT IN (SELECT id FROM handled) ORDER BY id"):
            await self.cache.delete(*(job["key"] for job in jobs))
            await self.db.execute("INSERT INTO handled SELECT unnest($1::int[])", [job["id"] for job in jobs])
