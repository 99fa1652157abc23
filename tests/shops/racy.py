"""More ways for the shop to cache, each right or wrong in a way that `races` must tell."""

import asyncio
import contextlib
import json
import os
import random
import runpy
import sys
import time
from pathlib import Path

import uvloop
from redis.exceptions import WatchError

run, uvloop.run = uvloop.run, lambda main: main.close()  # shop.py starts as it is imported
shop = runpy.run_path(str(Path(__file__).with_name("shop.py")))
Shop, UPDATE, TTL_MS, CACHING = shop["Shop"], shop["UPDATE"], shop["TTL_MS"], os.environ["WAY"]
DELAY = float(os.environ.get("DELAY", "0.05"))
UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"


class DeleteAfter(Shop):
    async def start(self):
        pass

    def spawn(self, work):
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)

    async def read(self, key):
        return await self.cache.get(f"item:{key}") or await self.fill(f"item:{key}", key)

    async def fill(self, name, key):
        await self.cache.set(name, body := await self.load(key), px=round(TTL_MS * random.uniform(0.95, 1.05)))
        return body

    async def write(self, key, price):
        await self.database.execute(UPDATE, key, price)
        await self.invalidate(key)

    async def invalidate(self, key):
        await self.cache.delete(f"item:{key}")


class DeleteBefore(DeleteAfter):
    async def write(self, key, price):
        await self.invalidate(key)
        await self.database.execute(UPDATE, key, price)


class DoubleDelete(DeleteAfter):
    async def invalidate(self, key):
        await super().invalidate(key)
        self.spawn(self.again(key))

    async def again(self, key):
        await asyncio.sleep(DELAY)
        await super().invalidate(key)


class Versioned(DeleteAfter):
    async def read(self, key):
        return await self.cache.get(name := await self.name_of(key)) or await self.fill(name, key)

    async def name_of(self, key):
        return f"item:{key}:v{int(await self.cache.get(f'version:{key}') or 0)}"

    async def invalidate(self, key):
        await self.cache.incr(f"version:{key}")


class Retries(Versioned):
    async def invalidate(self, key):
        try:
            await super().invalidate(key)
        except Exception:
            self.spawn(self.again(key))

    async def again(self, key):
        await asyncio.sleep(DELAY)
        await super().invalidate(key)


class FillsLate(Versioned):
    """Long after a read, a timer puts what it loaded under whatever version there is then."""

    async def fill(self, name, key):
        body = await super().fill(name, key)
        self.spawn(self.again(key, body))
        return body

    async def again(self, key, body):
        await asyncio.sleep(DELAY)
        await self.cache.set(await self.name_of(key), body, px=TTL_MS)


class Skips(Versioned):
    """Now and then it forgets to invalidate."""

    async def invalidate(self, key):
        if random.random() > 0.3:
            await super().invalidate(key)


class Locks(DeleteAfter):
    """A fill and a write exclude each other, and each polls for the lock."""

    async def locked(self, key, work):
        token = os.urandom(8).hex()
        while not await self.cache.set(f"lock:{key}", token, nx=True, px=60_000):
            await asyncio.sleep(0.01)
        try:
            return await work
        finally:
            await self.cache.eval(UNLOCK, 1, f"lock:{key}", token)

    async def fill(self, name, key):
        return await self.locked(key, super().fill(name, key))

    async def invalidate(self, key):
        await self.locked(key, super().invalidate(key))


class GivesUp(Locks):
    async def invalidate(self, key):
        for _ in range(4):
            if not await self.cache.exists(f"lock:{key}"):
                break
            await asyncio.sleep(0.01)
        await self.cache.delete(f"item:{key}")


class Near(Versioned):
    """Each node keeps what it has read, and only the writer's own node forgets it."""

    async def read(self, key):
        return self.near.get(key) or self.near.setdefault(key, await super().read(key))

    async def invalidate(self, key):
        await super().invalidate(key)
        self.near.pop(key, None)


class NearChecked(Versioned):
    async def read(self, key):
        name = key, await self.cache.get(f"version:{key}")
        return self.near.get(name) or self.near.setdefault(name, await self.load(key))


class Publishes(DeleteAfter):
    """Only in memory. A message drops the entry, and also a load that is under way."""

    async def start(self):
        await (listener := self.cache.pubsub()).subscribe("changes")
        self.spawn(self.listen(listener))

    async def listen(self, listener):
        async for message in listener.listen():
            self.near.pop(message["data"], None)

    async def read(self, key):
        entry = self.near.setdefault(b"%d" % key, [])
        if not entry:
            entry.append(await self.load(key))
        return entry[0]

    async def invalidate(self, key):
        await self.cache.publish("changes", key)


class PublishesCarelessly(Publishes):
    async def read(self, key):
        return self.near.get(b"%d" % key) or self.near.setdefault(b"%d" % key, await self.load(key))


class StampsLate(DeleteAfter):
    """An entry counts if it is newer than the last write. But its time is read after the load, not before."""

    async def read(self, key):
        entry, written = await self.cache.mget(f"item:{key}", f"written:{key}")
        if entry and json.loads(entry)[0] > float(written or 0):
            return json.loads(entry)[1].encode()
        body = await self.load(key)
        await self.cache.set(f"item:{key}", json.dumps([time.time(), body.decode()]), px=TTL_MS)
        return body

    async def invalidate(self, key):
        await self.cache.set(f"written:{key}", time.time(), px=TTL_MS)


class RefreshesAhead(Versioned):
    """An entry that is past half its life is loaded again, under whatever version there is by then."""

    async def read(self, key):
        if not (body := await self.cache.get(name := await self.name_of(key))):
            return await self.fill(name, key)
        if await self.cache.pttl(name) < TTL_MS / 2:
            body = await self.load(key)
            await self.cache.set(await self.name_of(key), body, px=TTL_MS)
        return body


class Revalidates(DeleteAfter):
    """Only a miss is guarded, by a transaction. The entry says when it was made, in plain digits or in hex."""

    async def read(self, key):
        if entry := await self.cache.get(f"item:{key}"):
            made, _, body = entry.partition(b" ")
            if time.time() - int(made, 16 if "HEX" in os.environ else 10) / 1000 > DELAY:
                await self.cache.set(f"item:{key}", await self.stamped(key), px=TTL_MS)
            return body
        async with self.cache.pipeline() as guarded:
            await guarded.watch(f"version:{key}")
            entry = await self.stamped(key)
            guarded.multi()
            with contextlib.suppress(WatchError):
                await guarded.set(f"item:{key}", entry, px=TTL_MS).execute()
        return entry.partition(b" ")[2]

    async def stamped(self, key):
        return (b"%x %b" if "HEX" in os.environ else b"%d %b") % (int(time.time() * 1000), await self.load(key))

    async def invalidate(self, key):
        await self.cache.incr(f"version:{key}")
        await super().invalidate(key)


class TakesASnapshot(Versioned):
    """Its transaction has a snapshot before it looks the version up."""

    async def read(self, key):
        async with self.database.acquire() as connection, connection.transaction(isolation="repeatable_read"):
            await connection.execute("select set_config('app.tenant', '1', true)")
            self.replica = connection
            return await super().read(key)


class LocksInPostgres(DeleteAfter):
    """A miss and a write exclude each other, and the write deletes before its commit."""

    async def fill(self, name, key):
        async with self.database.acquire() as connection, connection.transaction(isolation=os.environ["ISOLATION"]):
            await connection.execute("SELECT pg_advisory_xact_lock($1)", key)
            self.replica = connection
            return await super().fill(name, key)

    async def write(self, key, price):
        async with self.database.acquire() as connection, connection.transaction():
            if "DIES" in os.environ:
                connection.add_termination_listener(lambda _: os._exit(1))
            await connection.execute("SELECT pg_advisory_xact_lock($1)", key)
            await self.invalidate(key)
            await connection.execute(UPDATE, key, price)


class Impatient(Versioned):
    async def invalidate(self, key):
        self.spawn(super().invalidate(key))
        await asyncio.wait(self.tasks, timeout=0.06)


class Polls(Versioned):
    async def start(self):
        self.spawn(self.poll())

    async def poll(self):
        while True:
            await asyncio.sleep(DELAY)
            await self.database.execute("SELECT count(*) FROM items")


class PollsToDelete(DeleteAfter):
    """A write only notes its key, and a loop deletes what has been noted."""

    async def start(self):
        self.spawn(self.poll())

    async def poll(self):
        while True:
            await asyncio.sleep(DELAY)
            for key in await self.cache.spop("outdated", 100):
                await self.cache.delete(f"item:{int(key)}")

    async def invalidate(self, key):
        await self.cache.sadd("outdated", key)


class Beats(Polls):
    async def poll(self):
        while True:
            await asyncio.sleep(DELAY)
            await self.cache.set("heartbeat", 1)


class MixesUp(Versioned):
    async def load(self, key):
        return await super().load(1)


class Thinks(DeleteAfter):
    """It answers, and computes for a long while before it deletes."""

    async def invalidate(self, key):
        asyncio.get_running_loop().call_soon(self.think, key)

    def think(self, key):
        until = time.process_time() + 0.02
        while time.process_time() < until:
            pass
        self.spawn(super().invalidate(key))


def build(*connections):
    built = globals()[CACHING](*connections)
    built.spawn(built.start())
    return built


shop["serve"].__globals__["Shop"] = build
run(shop["set_up" if "setup" in sys.argv else "serve"]())
