"""`self.cache` must answer as redis-py does."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from http import HTTPStatus

import pytest
import redis.asyncio
from redis.exceptions import ConnectionError, OutOfMemoryError, RedisError, ResponseError, WatchError

from harness.catalog import plan
from harness.model.layout import Layout, new_run_name
from harness.seam.commands import without_transaction
from harness.seam.node import Connections, Node


def with_node(addresses, test, multiplexed=True, kind=Node):
    async def main():
        (run,) = plan.make(["no_cache"], ["quiet"]).runs
        layout = Layout(new_run_name(), run.workload)
        connections = Connections(addresses, layout.name, 1, multiplexed)
        async with redis.asyncio.Redis.from_url(addresses.redis, protocol=2) as plain:
            await test(kind(run.spec, run.workload, layout, connections, ""), plain, layout.name)
        await connections.close()

    asyncio.run(main())


def with_cache(addresses, test, multiplexed=True):
    with_node(addresses, lambda node, plain, name: test(node.cache, plain, name), multiplexed)


async def many_commands(cache, key):
    script = cache.register_script(f"-- {key}\nreturn {{#KEYS, ARGV[1]}}")
    replies = [
        await cache.get(key),
        await cache.set(key, "é" * 300_000, px=timedelta(seconds=9)),
        await cache.set(key, 1, nx=True),
        await cache.get(key),
        await cache.delete(key, f"{key}absent"),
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


async def outcome(call):
    try:
        result = await call
    except RedisError as error:
        return type(error), str(error)
    return [type(each) if isinstance(each, Exception) else each for each in result] if type(result) is list else result


async def special_cases(cache, key):
    cache.set_response_callback("GET", lambda value: value and value.decode())
    calls = [
        cache.mget([]),
        cache.delete(),
        cache.set(key, None),
        cache.set(key, True),
        cache.set(key, bytearray(b"text")),
        cache.get(memoryview(key.encode())),
        cache.echo(HTTPStatus.OK),
        cache.dump(key),
        cache.pipeline().mget([]).execute(),
    ]
    for transaction in (True, False):
        for raise_on_error in (True, False):
            calls += [
                cache.pipeline(transaction).get(key).mget([]).mget([key]).execute(raise_on_error),
                cache.pipeline(transaction).mget([]).incr(key).get(key).execute(raise_on_error),
                cache.pipeline(transaction).get(key).delete().execute(raise_on_error),
            ]
    outcomes = [await outcome(call) for call in calls]
    async with cache.pipeline() as watching:
        await watching.watch(key)
        outcomes.append(await watching.mget([]))
    waiting = cache.pipeline(transaction=False).blpop([f"{key}l"], 5).execute()
    outcomes.append((await asyncio.gather(waiting, cache.rpush(f"{key}l", "x")))[0])
    return outcomes


@pytest.mark.parametrize(("multiplexed", "private"), [(True, "redis"), (False, "redis"), (True, "")])
def test_answers_as_redis_py_does(addresses, multiplexed, private):
    async def test(cache, plain, name):
        assert await many_commands(cache, f"{name}:ours") == await many_commands(plain, f"{name}:theirs")
        assert await special_cases(cache, name) == await special_cases(plain, name)

    with_cache(replace(addresses, private=private), test, multiplexed)


def test_an_aborted_transaction_gives_the_error_behind_it(addresses):
    async def test(node, plain, name):
        commands = [("MULTI",), ("GET", name), ("SET", name, 1), ("EXEC",)]
        late = node.wire.line()
        queued = await node.wire.send(commands[:-1], late)
        await plain.config_set("maxmemory-policy", "noeviction")
        await plain.config_set("maxmemory", 1)
        try:
            with pytest.raises(OutOfMemoryError, match=r"Command # 2 \(SET"):
                await node.cache.pipeline().mget([]).set(name, 1).execute(raise_on_error=False)
            full_at_once = await node.wire.send(commands)
            full_at_exec = queued + await node.wire.send(commands[-1:], late)
        finally:
            await plain.config_set("maxmemory", 0)
        for replies in (full_at_once, full_at_exec):
            assert [type(reply) for _, reply in without_transaction(commands, replies)] == [OutOfMemoryError] * 2

    with_node(addresses, test)


def test_a_connection_lost_after_watch_is_a_watch_error(addresses):
    async def test(cache, plain, name):
        async with cache.pipeline() as watching:
            await watching.watch(name)
            (ours,) = [client["id"] for client in await plain.client_list() if client["name"] == name]
            await plain.client_kill_filter(ours)
            watching.multi()
            with pytest.raises(WatchError):
                await watching.set(name, 1).execute()
        assert not await plain.exists(name)

    with_cache(addresses, test)


def test_every_way_out_of_the_seam_is_noticed(addresses):
    ways_out = [
        lambda cache: cache.connection_pool,
        lambda cache: cache.get_connection_kwargs(),
        lambda cache: cache.client(),
        lambda cache: cache.monitor(),
        lambda cache: cache.json().pipeline(),
        lambda cache: cache.pipeline().connection_pool,
        lambda cache: cache.pipeline().pipeline(),
    ]

    async def test(node, plain, name):
        await many_commands(node.cache, name)
        async with node.cache.lock(f"{name}:lock") as lock:
            assert await lock.owned()
        async with node.cache.pubsub() as listener:
            await listener.subscribe(name)
        assert node.cache.json() and repr(node.cache)
        assert not node.left_seam
        for way_out in ways_out:
            node.left_seam = False
            way_out(node.cache)
            assert node.left_seam, ways_out.index(way_out)
        async with node.cache.client() as single:
            assert await single.ping()

    with_node(addresses, test)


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
