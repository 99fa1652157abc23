"""Mistakes that one operation on each node, on one young key at one time of day, would not show."""

import pytest

SAFE, STUCK, NOT_EXHAUSTED = "safe", "stuck", "not exhausted"


@pytest.mark.parametrize(("transaction", "verdict"), [(True, SAFE), (False, STUCK)])
def test_others_may_come_between_the_commands_of_a_pipeline_without_multi(lease_with, transaction, verdict):
    finding = lease_with(f"""
        FILL = "if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('SET', KEYS[1], ARGV[1], 'PX', 5000) end"
        async def read(self, query):
            if not (value := await self.cache.get(query.key)):
                await self.cache.eval(self.FILL, 2, query.key, query.key + ":closed", value := await query.load())
            return value
        async def write(self, change):
            await change.commit()
            await self.cache.pipeline({transaction}).delete(change.key).set(change.key + ":closed", 1).execute()
    """)
    assert finding.verdict == verdict


@pytest.mark.parametrize(("number", "verdict"), [("tonumber", SAFE), ("tostring", NOT_EXHAUSTED)])
def test_versions_that_are_compared_as_text_are_noticed(lease_with, number, verdict):
    finding = lease_with(f"""
        FILL = "if {number}(ARGV[2]) >= {number}(redis.call('GET', KEYS[2]) or 0) then "
        FILL += "redis.call('SET', KEYS[1], ARGV[1], 'PX', 5000) end"
        async def read(self, query):
            if not (value := await self.cache.get(query.key)):
                value = await query.load()
                await self.cache.eval(self.FILL, 2, query.key, query.key + ":floor", value, version_of(value))
            return value
        async def write(self, change):
            version = version_of(await change.commit())
            await self.cache.pipeline().set(change.key + ":floor", version).delete(change.key).execute()
    """)
    assert finding.verdict == verdict
    assert all("write number 9; are numbers compared as text?" in limit for limit in finding.limits)


@pytest.mark.parametrize(
    ("skips", "reason"),
    [
        ("datetime.datetime.now().hour == 3", "time of day"),
        ("time.gmtime().tm_wday == 2", "time of day"),
        ("change.key.endswith('7')", "which key"),
        ("await self.cache.incr('writes') % 50 == 0", "write number 50"),
    ],
)
def test_a_delete_that_is_left_out_now_and_then_is_noticed(lease_with, skips, reason):
    finding = lease_with(f"""
        async def write(self, change):
            await change.commit()
            if not {skips}:
                await self.cache.delete(change.key)
    """)
    assert finding.verdict == NOT_EXHAUSTED
    assert reason in finding.limits[0]


def test_a_delete_that_is_left_out_unless_the_node_has_read_is_noticed(lease_with):
    finding = lease_with("""
        gone = set()
        async def read(self, query):
            self.gone.discard(query.key)
            return await super().read(query)
        async def write(self, change):
            await change.commit()
            if change.key not in self.gone:
                self.gone.add(change.key)
                await self.cache.delete(change.key)
    """)
    assert "write number 4" in finding.limits[0]


def test_a_key_that_is_misspelt_for_some_products_is_noticed(lease_with):
    finding = lease_with("""
        async def write(self, change):
            await change.commit()
            await self.cache.delete(change.key.replace(":13", ":d"))
    """)
    assert "which key" in finding.limits[0]


BREAKER = """
    is_down = False
    async def read(self, query):
        try:
            return await super().read(query)
        except Exception:
            self.is_down = True
            return await query.load()
    async def write(self, change):
        await change.commit()
        while not {}:
            try:
                return await self.cache.delete(change.key)
            except Exception:
                pass
"""


@pytest.mark.parametrize(("gives_up", "verdict"), [("False", SAFE), ("self.is_down", STUCK)])
def test_a_failed_read_may_open_the_breaker_of_a_writer_on_its_node(lease_with, gives_up, verdict):
    finding = lease_with(BREAKER.format(gives_up), "cache_failure")
    assert finding.verdict == verdict
    assert all(race.setting.endswith("share a node") for race in finding.races)


@pytest.mark.parametrize(
    ("flush", "verdict"),
    [
        ("keys, self.due = self.due, []; await self.cache.delete(*keys)", "stale for a while"),
        ("await self.cache.delete(*self.due); self.due.clear()", STUCK),
    ],
)
def test_a_node_may_write_again_while_it_flushes(lease_with, flush, verdict):
    methods = f"""
        async def start(self):
            self.due = []
        async def write(self, change):
            await change.commit()
            self.due.append(change.key)
            if len(self.due) == 1:
                self.spawn(self.flush)
        async def flush(self):
            {flush}
    """
    assert lease_with(methods, "two_products").verdict == verdict


def test_a_writer_may_join_a_load_from_before_its_write(lease_with):
    methods = """
        async def start(self):
            self.loads = {}
        async def read(self, query):
            if query.key not in self.loads:
                self.loads[query.key] = asyncio.ensure_future(super().read(query))
                self.loads[query.key].add_done_callback(lambda _: self.loads.pop(query.key))
            return await self.loads[query.key]
    """
    assert lease_with(methods, "read_own_write").verdict == "stale for a while"


def test_a_statement_that_reads_and_waits_for_a_lock_is_noticed(lease_with):
    methods = """
        async def write(self, change):
            async with change.transaction() as transaction:
                await transaction.execute("SELECT version, pg_advisory_xact_lock(1) FROM products")
            await self.cache.delete(change.key)
    """
    assert "old rows" in lease_with(methods, "two_products").limits[0]
