"""What a strategy keeps in Redis, key by key. `used_memory` would count client buffers too."""

import asyncio
from collections.abc import Sequence
from random import Random
from time import monotonic_ns
from typing import Any

import asyncpg

from harness.model.layout import as_text, family_of
from harness.probes.sampler import PeekingNode
from harness.results.facts import RedisMemory
from harness.servers import keyspace, postgres
from harness.servers.talking import talking_to

_SAMPLE = 4000  # keys; larger key spaces are estimated from this many
_BATCH = 200
_USAGE = """
local sizes = {}
for place, key in ipairs(KEYS) do sizes[place] = redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) or 0 end
return sizes
"""
_WAL_LOOK_NS = 73_000_000  # out of step with feeds that confirm at round intervals
_UNCONFIRMED = """
SELECT sum(greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0))::bigint FROM pg_replication_slots
WHERE starts_with(slot_name, $1)
"""


async def in_redis(redis: Any, pattern: str, peeker: PeekingNode | None) -> RedisMemory:
    """Without a `peeker`, nothing tells entries from overhead."""
    keys = await keyspace.scan(redis, pattern)
    total = overhead = 0.0
    entries = 0
    # Sizes first and fast, since keys go on expiring.
    strata = [(sample, scale, await _sizes(redis, sample)) for sample, scale in _strata(keys, _SAMPLE)]
    for sample, scale, sizes in strata:
        verdicts: list[bool | None] = []
        for first in range(0, len(sample), _BATCH):
            batch = sample[first : first + _BATCH]
            verdicts += await _are_entries(redis, peeker, batch) if peeker else [None] * len(batch)
        judged = [(size, verdict) for size, verdict in zip(sizes, verdicts, strict=True) if verdict is not None]
        spare_share = sum(size for size, is_entry in judged if not is_entry) / (sum(size for size, _ in judged) or 1)
        total += scale * sum(sizes)
        overhead += scale * sum(sizes) * spare_share
        entries += verdicts.count(True)
    return RedisMemory(keys=len(keys), cache_bytes=round(total), overhead_bytes=round(overhead), entries_seen=entries)


async def table_rows(connection: asyncpg.Connection, schema: str) -> int:
    tables = await postgres.strategy_tables(connection, schema)
    rows = [await connection.fetchval(f"SELECT count(*) FROM {table}") for table in tables]
    return sum(rows)


async def retained_wal(connection: asyncpg.Connection, schema: str, start_ns: int, end_ns: int) -> int:
    """The WAL that the run's slots have not confirmed, as a mean over the window, since feeds confirm in bursts.

    It is not counted from `restart_lsn`, which moves only with a record that PostgreSQL writes every 15 s."""
    looks = []
    for due_ns in range(start_ns, end_ns, min(_WAL_LOOK_NS, (end_ns - start_ns) // 10)):
        await asyncio.sleep((due_ns - monotonic_ns()) / 1e9)
        with talking_to("PostgreSQL stopped answering"):
            looks.append(await connection.fetchval(_UNCONFIRMED, schema, timeout=15) or 0)
        if monotonic_ns() >= end_ns:
            break
    return sum(looks) // len(looks)


async def follow(redis: Any, pattern: str, start_ns: int, end_ns: int, series: list[tuple[float, int]]) -> None:
    """A rough total over time, for the chart. It waits long enough to stay under 1% of the time."""
    due_ns = start_ns
    while due_ns < end_ns:
        await asyncio.sleep((due_ns - monotonic_ns()) / 1e9)
        began_ns = monotonic_ns()
        strata = _strata(await keyspace.scan(redis, pattern), 100)
        total = sum([scale * sum(await _sizes(redis, sample)) for sample, scale in strata])
        series.append((round((began_ns - start_ns) / 1e9, 2), round(total)))
        due_ns = began_ns + max(10**9, (end_ns - start_ns) // 60, 100 * (monotonic_ns() - began_ns))


async def settled_usage(redis: Any) -> int:
    """The empty server's memory, once it has shrunk the buffers of new connections."""
    await asyncio.sleep(0.5)
    return (await redis.info("memory"))["used_memory"]


def _strata(keys: list[bytes], limit: int) -> list[tuple[list[bytes], float]]:
    """Samples, and what to multiply each by. Queues and pages are apart, or one large key could be missed."""
    kinds: dict[tuple[bool, bool], list[bytes]] = {}
    for key in keys:
        kinds.setdefault(family_of(key), []).append(key)
    return [
        (Random(0).sample(kind, min(limit, len(kind))), len(kind) / min(limit, len(kind))) for kind in kinds.values()
    ]


async def _sizes(redis: Any, keys: Sequence[bytes]) -> list[int]:
    batches = [keys[first : first + 1000] for first in range(0, len(keys), 1000)]
    return [size for batch in batches for size in await redis.eval(_USAGE, len(batch), *batch)]


async def _are_entries(redis: Any, peeker: PeekingNode, keys: list[bytes]) -> list[bool | None]:
    """Whether a read would now return each key's value; None if the key went away meanwhile."""

    async def is_entry(key: bytes) -> bool:
        item = peeker.layout.item_in(key)
        entry = None if item is None else await peeker.look(item)
        return entry is not None and entry[1] in (as_text(key), None)

    verdicts: dict[bytes, bool | None] = dict(zip(keys, await asyncio.gather(*map(is_entry, keys)), strict=True))
    # A key that was missing at the look and has been refilled since is no overhead, so look twice.
    spare = [key for key, verdict in verdicts.items() if not verdict]
    sizes = await _sizes(redis, spare)
    for key, size, second_look in zip(spare, sizes, await asyncio.gather(*map(is_entry, spare)), strict=True):
        verdicts[key] = second_look if size else None
    return list(verdicts.values())
