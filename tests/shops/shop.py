"""A small shop for the tests. CACHING picks how it caches, and MISTAKE one thing to get wrong."""

import asyncio
import json
import os
import sys

import asyncpg
import httptools
import redis.asyncio as redis
import uvloop

CACHING, MISTAKE = os.environ.get("CACHING", "delete_after"), os.environ.get("MISTAKE")
TTL_MS = round(float(os.environ["TTL_SECONDS"]) * 1000)
UPDATE = "UPDATE items SET price = $2 WHERE id = $1"
FILL = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end"


class Shop:
    def __init__(self, database, replica, cache):
        self.database, self.replica, self.cache = database, replica, cache
        self.near, self.tasks = {}, set()

    async def load(self, key):
        price = await self.replica.fetchval("SELECT price FROM items WHERE id = $1", key)
        return None if price is None else json.dumps({"data": {"price": price}}).encode()

    async def read(self, key):
        if CACHING == "none":
            return await self.load(key)
        if CACHING == "in_memory":
            return self.near.get(key) or self.near.setdefault(key, await self.load(key))
        found, token = await self.cache.get(f"item:{key}"), b"lease" + os.urandom(8)
        if found and not found.startswith(b"lease"):
            return found
        has_lease = CACHING == "lease" and not found and await self.cache.set(f"item:{key}", token, nx=True, px=1000)
        body = await self.load(key)
        if body and has_lease:
            await self.cache.eval(FILL, 1, f"item:{key}", token, body, TTL_MS)
        elif body and CACHING != "lease":
            await self.cache.set(f"item:{key}", body, px=TTL_MS)
        return body

    async def write(self, key, price):
        if CACHING == "delete_in_transaction":
            async with self.database.acquire() as connection, connection.transaction():
                await connection.execute(UPDATE, key, price)
                await self.cache.delete(f"item:{key}")
            return
        if MISTAKE != "no_update":
            await self.database.execute(UPDATE, key, price)
        self.near.pop(key, None)
        if CACHING in ("delete_after", "double_delete", "lease"):
            await self.cache.delete(f"items:{key}" if MISTAKE == "wrong_key" else f"item:{key}")
        if CACHING == "update":
            await self.cache.set(f"item:{key}", json.dumps({"data": {"price": price}}), px=TTL_MS)
        if CACHING in ("double_delete", "delete_later"):
            self.tasks.add(task := asyncio.create_task(self.delete_later(key)))
            task.add_done_callback(self.tasks.discard)

    async def delete_later(self, key):
        await asyncio.sleep(0.2)
        await self.cache.delete(f"item:{key}")


class Http(asyncio.Protocol):
    def __init__(self, shop):
        self.shop, self.parser, self.url, self.body = shop, httptools.HttpRequestParser(self), b"", b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url += url

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.task = asyncio.create_task(self.answer(self.url, self.body))
        self.url = self.body = b""

    async def answer(self, url, content):
        try:
            key = url.removeprefix(b"/items/")
            if content:
                await self.shop.write(int(key), json.loads(content)["price"])
            body = b"{}" if content else key.isdigit() and await self.shop.read(int(key))
            status, body = (200, body) if body else (404, b"no such item")
        except Exception as error:
            status, body = 500, repr(error).encode()
        if not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))


async def keep_as_it_is(connection):
    pass


async def serve():
    def pool(name):
        return asyncpg.create_pool(os.environ[name], min_size=16, max_size=16, reset=keep_as_it_is)

    database = await pool("DATABASE_URL")
    replica = database if os.environ["REPLICA_URL"] == os.environ["DATABASE_URL"] else await pool("REPLICA_URL")
    shop = Shop(database, replica, redis.from_url(os.environ["REDIS_URL"], max_connections=10_000))
    server = await asyncio.get_running_loop().create_server(lambda: Http(shop), "127.0.0.1", int(os.environ["PORT"]))
    print("serving on", os.environ["DATABASE_URL"])
    await server.serve_forever()


async def set_up():
    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    await connection.execute("CREATE TABLE items (id int PRIMARY KEY, price int NOT NULL)")
    await connection.execute("INSERT INTO items SELECT n, 100 FROM generate_series(1, $1) n", int(os.environ["KEYS"]))


uvloop.run(set_up() if "setup" in sys.argv else serve())
