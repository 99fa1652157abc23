"""A plain script on uvloop, redis.asyncio with hiredis, and asyncpg's pool. It records nothing but a count."""

import asyncio
import os
import time

import asyncpg
import redis.asyncio
import uvloop
import work


async def main():
    cache = redis.asyncio.Redis.from_url(work.REDIS, max_connections=work.USERS)
    size, settings = work.CONNECTIONS, {"search_path": work.SCHEMA}
    database = await asyncpg.create_pool(work.POSTGRES, min_size=size, max_size=size, server_settings=settings)
    done = 0

    async def user():
        nonlocal done
        while True:
            is_write, product, key = work.draw()
            if is_write:
                await database.fetchrow(work.UPDATE, product, next(work.write_ids))
                await cache.delete(key)
            elif await cache.get(key) is None:
                version, _, body = await database.fetchrow(work.LOAD, product)
                await cache.set(key, b"%032d" % version + body, px=work.TTL_MS)
            done += 1

    users = [asyncio.create_task(user()) for _ in range(work.USERS)]
    await asyncio.sleep(work.WARMUP)
    before, began = done, time.monotonic()
    await asyncio.sleep(work.SECONDS)
    assert not any(task.done() for task in users)
    print((done - before) / (time.monotonic() - began), flush=True)
    os._exit(0)


uvloop.run(main())
