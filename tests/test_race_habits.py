"""Ways of writing a strategy that a search of a few operations on one key would get wrong by itself."""

import pytest

SAFE, STUCK, NOT_EXHAUSTED = "safe", "stuck", "not exhausted"


def after_commit(*lines):
    return "\n    ".join(["async def write(self, change):", "await change.commit()", *lines])


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["if random.randrange(1000): await self.cache.delete(change.key)"], STUCK),
        (["if random.expovariate(1) < 7: await self.cache.delete(change.key)"], STUCK),
        (["if round(random.random() * 100) != 42: await self.cache.delete(change.key)"], STUCK),
        (["for key in ('x', ''):", "    random.random() > 0.01 and await self.cache.delete(change.key + key)"], STUCK),
        (["await self.cache.delete(change.key + [*[''] * 5, 'x', *[''] * 6][random.randrange(12)])"], NOT_EXHAUSTED),
        (["if await self.cache.ttl(change.key) > 0: await self.cache.delete(change.key)"], STUCK),
        (["await self.cache.expireat(change.key, int(time.time()) - 1)"], SAFE),
        (["for key in await self.cache.keys(self.prefix + '*'): await self.cache.delete(key)"], SAFE),
        (["for key in (await self.cache.keys(self.prefix + '*'))[:100]: await self.cache.delete(key)"], STUCK),
        (["time.sleep(1)", "await self.cache.delete(change.key)"], NOT_EXHAUSTED),
    ],
)  # fmt: skip
def test_ways_to_invalidate(lease_with, lines, verdict):
    finding = lease_with(after_commit(*lines))
    assert (finding.verdict, finding.raised) == (verdict, False)


def test_a_scan_that_gives_up_after_ten_pages_misses_the_key(lease_with):
    scan = "    cursor, found = await self.cache.scan(cursor, match=change.key)"
    body = "cursor = 0", "for _ in range({}):", scan, "    found and await self.cache.delete(*found)"
    body += ("    if not cursor: break",)
    assert lease_with(after_commit(*body).format(10)).verdict == STUCK
    assert lease_with(after_commit(*body).format(10**6)).verdict == SAFE


@pytest.mark.parametrize(
    ("suffix", "verdict"), [("os.getpid()", STUCK), ("hash('text')", STUCK), ("STARTED", STUCK), ("hash(7)", SAFE)]
)
def test_a_key_name_that_differs_between_processes(lease_with, suffix, verdict):
    methods = f"""
        async def read(self, query):
            query.key += str({suffix})
            return await super().read(query)
        async def write(self, change):
            await change.commit()
            await self.cache.delete(change.key + str({suffix}))
    """
    assert lease_with(methods).verdict == verdict


@pytest.mark.parametrize("count", ["len(self.reads)", "await self.cache.incr(query.key + ':reads')"])
def test_what_happens_only_to_a_hot_key_is_noticed(lease_with, count):
    methods = f"""
        reads = []
        async def read(self, query):
            {"self.reads.append(1)" if "self.reads" in count else "pass"}
            if {count} % 100 == 0:
                await self.cache.set(query.key, await query.load())
            return await super().read(query)
    """
    finding = lease_with(methods, "two_writers")
    assert finding.verdict == NOT_EXHAUSTED
    assert "read number 100" in finding.limits[0]


def test_a_node_that_skips_its_second_delete_is_noticed(lease_with):
    skipping = "if not hasattr(self, 'deleted'):", "    self.deleted = await self.cache.delete(change.key)"
    assert "write number 2" in lease_with(after_commit(*skipping)).limits[0]


def test_a_marker_only_hides_a_late_fill(lease_with):
    finding = lease_with("""
        async def read(self, query):
            value, dirty = await self.cache.mget(query.key, query.key + ":dirty")
            if dirty:
                return await query.load()
            if not value:
                await self.cache.set(query.key, value := await query.load(), px=self.ttl)
            return value
        async def write(self, change):
            await change.commit()
            await self.cache.pipeline().set(change.key + ":dirty", 1, px=1000).delete(change.key).execute()
    """)
    assert (finding.verdict, finding.races[0].pause) == (STUCK, 0)


@pytest.mark.parametrize(("ttls", "pause"), [(1, 0), (2, 5)])
def test_a_floor_must_outlive_the_entries_that_it_hides(lease_with, ttls, pause):
    methods = f"""
        async def read(self, query):
            value, floor = await self.cache.mget(query.key, query.key + ":floor")
            if not value or version_of(value) < int(floor or 0):
                await self.cache.set(query.key, value := await query.load(), px=self.ttl)
            return value
        async def write(self, change):
            await self.cache.set(change.key + ":floor", version_of(await change.commit()), px=self.ttl * {ttls})
    """
    finding = lease_with(methods, "expiry")
    assert (finding.verdict, finding.races[0].pause, bool(finding.broken)) == (STUCK, pause, not pause)


def test_a_replica_may_lag_for_longer_than_the_window_on_the_primary(lease_with):
    methods = """
        async def read(self, query):
            return await query.load(primary=await self.cache.exists(query.key))
        async def write(self, change):
            await change.commit()
            await self.cache.set(change.key, 1, px=200)
    """
    assert [race.pause for race in lease_with(methods, "replica").races] == [0.2]


def test_the_lock_of_redis_py_can_be_shown_safe(lease_with):
    finding = lease_with("""
        async def read(self, query):
            async with self.cache.lock(query.key + ":lock", timeout=10):
                if not (value := await self.cache.get(query.key)):
                    await self.cache.set(query.key, value := await query.load(), px=self.ttl)
                return value
        async def write(self, change):
            async with self.cache.lock(change.key + ":lock", timeout=10):
                await super().write(change)
    """)
    assert finding.verdict == SAFE


def test_a_timeout_that_the_explorer_fires_is_no_defect(lease_with):
    finding = lease_with("""
        async def read(self, query):
            async with asyncio.timeout(2):
                return await super().read(query)
    """)
    assert finding.verdict == SAFE


def test_a_statement_waits_for_the_lock_of_another_transaction(lease_with):
    methods = """
        async def write(self, change):
            async with change.transaction() as transaction:
                await transaction.execute("SELECT pg_advisory_xact_lock(1)")
            await self.cache.delete(change.key)
    """
    locking = lease_with(methods, "two_products")
    assert locking.verdict == SAFE
    free = lease_with(methods.replace("pg_advisory_xact_lock", "abs"), "two_products")
    assert locking.tally.schedules < free.tally.schedules


def test_datetime_stays_the_class_that_libraries_know(lease_with):
    finding = lease_with("""
        class Stamp(BaseModel):
            at: datetime.datetime
        async def read(self, query):
            assert type(self.Stamp(at=datetime.datetime.now()).at) is datetime.datetime
            return await super().read(query)
    """)
    assert finding.verdict == SAFE


def test_a_read_that_waits_by_calling_itself_can_be_shown_safe(lease_with):
    methods = """
        async def read(self, query):
            if (await self.cache.get(query.key) or b"").startswith(b"lease"):
                await asyncio.sleep(0.02)
                return await self.read(query)
            return await super().read(query)
    """
    assert lease_with(methods, "shared_node").verdict == SAFE
