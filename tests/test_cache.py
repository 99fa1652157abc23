"""`self.cache` must answer as redis-py does."""

import asyncio
from datetime import timedelta

import pytest
import redis.asyncio
from redis.exceptions import ConnectionError, ResponseError, WatchError

from harness import plan
from harness.layout import Layout, new_run_name
from harness.seam.node import Connections, Node


def with_cache(addresses, test, multiplexed=True):
    async def main():
        (run,) = plan.make(["no_cache"], ["quiet"]).runs
        layout = Layout(new_run_name(), run.workload)
        connections = Connections(addresses, layout.name, 1, multiplexed)
        async with redis.asyncio.Redis.from_url(addresses.redis, protocol=2) as plain:
            await test(Node(run.spec, run.workload, layout, connections, "").cache, plain, layout.name)
        await connections.close()

    asyncio.run(main())


async def many_commands(cache, key):
    script = cache.register_script(f"-- {key}\nreturn {{#KEYS, ARGV[1]}}")
    replies = [
        await cache.get(key),
        await cache.set(key, "é" * 300_000, px=timedelta(seconds=9)),
        await cache.set(key, 1, nx=True),
        await cache.get(key),
        await cache.delete(key, "absent"),
        await cache.hset(key, mapping={"a": 1.5}),
        await cache.hgetall(key),
        await cache.zadd(f"{key}z", {"m": 2}),
        await cache.zrange(f"{key}z", 0, -1, withscores=True),
        await script([key], [b"\0"]),
        await cache.pipeline().incr(f"{key}n").expire(f"{key}n", 9).execute(),
        await cache.pipeline(transaction=False).set(f"{key}n", 5).get(f"{key}n").execute(),
        (await asyncio.gather(cache.blpop([f"{key}l"], 5), cache.rpush(f"{key}l", "x")))[0][1],
    ]
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        await cache.get(key)
    async with cache.pipeline() as watching:
        await watching.watch(f"{key}n")
        replies.append(await watching.get(f"{key}n"))
        await cache.incr(f"{key}n")
        watching.multi()
        with pytest.raises(WatchError):
            await watching.set(f"{key}n", 0).execute()
    return replies


@pytest.mark.parametrize("multiplexed", [True, False])
def test_answers_as_redis_py_does(addresses, multiplexed):
    async def test(cache, plain, name):
        assert await many_commands(cache, f"{name}:ours") == await many_commands(plain, f"{name}:theirs")

    with_cache(addresses, test, multiplexed)


def test_a_cancelled_call_does_not_shift_the_replies(addresses):
    async def test(cache, plain, name):
        await cache.ping()
        calls = [asyncio.create_task(cache.echo(number)) for number in range(3)]
        await asyncio.sleep(0)
        calls[1].cancel()
        assert (await calls[0], await calls[2]) == (b"0", b"2")

    with_cache(addresses, test)


def test_a_lost_connection_is_an_error_and_nothing_is_sent_again(addresses):
    async def test(cache, plain, name):
        await cache.ping()
        (ours,) = [client["id"] for client in await plain.client_list() if client["name"] == name]
        redis.Redis.from_url(addresses.redis).client_kill_filter(ours)  # the loop does not run, so it has not noticed
        with pytest.raises(ConnectionError):
            await cache.incr(name)
        assert await cache.incr(name) == 1

    with_cache(addresses, test)
