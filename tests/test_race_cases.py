"""Whatever a strategy can observe, the explorer tries or says that it cannot.

Most cases are a correct strategy and the same with one mistake, of a kind that people have made in real caches.
"""

import pytest
from support import planted, write_files

from harness.races import diagrams

SAFE, A_WHILE, STUCK, NOT_EXHAUSTED = "safe", "stale for a while", "stuck", "not exhausted"
IMPORTS = ("\n\n\nclass ", "\nimport asyncio, datetime as dates, os, random, secrets, time, uuid\n\n\nclass ")
DELETE = "await self.cache.delete(*change.keys)"


@pytest.fixture
def verdict(find):
    """Only of a search that was exhausted, unless it found the worst."""

    def verdict(strategy, scenario="read_write"):
        finding = find(strategy, scenario)
        assert not finding.raised and (finding.verdict == STUCK or not finding.limits), finding.limits
        return finding.verdict

    return verdict


class TestWatch:
    def test_guards_a_fill(self, verdict):
        assert verdict(planted("watches")) == SAFE

    def test_is_not_tripped_by_deleting_a_missing_key(self, verdict, edit):
        assert verdict(edit(planted("watches"), ('.append(change.key, "!")', ""))) == STUCK

    def test_after_the_load_it_misses_one_order(self, find, edit):
        watch, load = "await transaction.watch(query.key)", "await query.load()"
        late = edit(planted("watches"), (f"_, value = {watch}, {load}", f"value, _ = {load}, {watch}"))
        # GET, SELECT, WATCH, EXEC against UPDATE, EXEC: both of the writer's steps come between SELECT and WATCH.
        assert find(late).tally.stuck == 1


class TestTime:
    STAMP_LATE = (
        "loaded, value = await self.clock(), await query.load()",
        "value, loaded = await query.load(), await self.clock()",
    )

    @pytest.mark.parametrize(
        "clock",
        [
            "self.now()",
            "time.time()",
            "time.time_ns() // 1000",
            "dates.datetime.now(dates.UTC).timestamp()",
            "'%d.%06d' % tuple(await self.cache.time())",
            """await self.cache.eval("local t = redis.call('TIME') return t[1] * 1000000 + t[2]", 0)""",
        ],
    )
    def test_a_stamp_must_be_taken_before_the_load(self, verdict, edit, clock):
        on_this_clock = planted("stamps"), IMPORTS, ("self.now()", clock)
        assert verdict(edit(*on_this_clock)) == SAFE
        assert verdict(edit(*on_this_clock, self.STAMP_LATE)) == STUCK

    def test_a_writer_may_pause_between_the_clock_and_redis(self, verdict):
        assert verdict(planted("stamps"), "read_two_writers") == STUCK  # the older stamp overwrites the newer

    def test_whole_seconds_tie(self, verdict, edit):
        coarse = planted("stamps"), ("self.now()", "int(self.now())")
        assert verdict(edit(*coarse)) == SAFE
        assert verdict(edit(*coarse, (" > float", " >= float"))) == STUCK

    def test_monotonic_clocks_of_two_nodes_cannot_be_compared(self, verdict, edit):
        assert verdict(edit(planted("stamps"), IMPORTS, ("self.now()", "time.monotonic()"))) == STUCK


class TestLifetimes:
    @pytest.mark.parametrize(
        "left",
        [
            "await self.cache.pttl(query.key)",
            "1000 * await self.cache.ttl(query.key)",
            """await self.cache.eval("return redis.call('PTTL', KEYS[1])", 1, query.key)""",
        ],
    )
    def test_what_a_read_does_with_an_old_entry_is_explored(self, verdict, edit, left):
        asking = planted("refreshes_early"), ("await self.cache.pttl(query.key)", left)
        unguarded = ("self.cache.delete(query.key)", "self.cache.set(query.key, await query.load(), px=self.ttl)")
        assert verdict(edit(*asking)) == SAFE
        assert verdict(edit(*asking, unguarded)) == STUCK

    def test_a_lock_may_lapse_under_its_holder_and_the_verdict_says_so(self, find, edit):
        short = edit(planted("waits_for_lock"), ("3_600_000", "2000"))
        assert find(short).verdict == SAFE
        finding = find(short, "expiry")
        assert finding.verdict == STUCK
        assert "longer than the TTL of 2000 ms" in diagrams.caption(finding, finding.races[0])
        assert "slow" in diagrams.matrix([finding])

    def test_a_lease_that_lapses_refuses_the_fill(self, verdict):
        assert verdict("lease", "expiry") == SAFE

    def test_a_tombstone_that_lapses_lets_a_slow_fill_in(self, find):
        finding = find("version_guard", "expiry")
        assert (finding.verdict, finding.races[0].pause) == (STUCK, 10)
        assert not finding.broken  # a read has timed out long before


class TestChance:
    @pytest.mark.parametrize(
        "sometimes",
        [
            "self.random.random() < 0.1",
            "random.random() > 0.999",
            "random.randint(1, 100) == 37",
            "random.choice('abc') == 'c'",
            "secrets.randbelow(5) == 3",
        ],
    )
    def test_both_sides_of_a_branch_are_taken(self, verdict, edit, sometimes):
        drawing = planted("two_copies"), IMPORTS, ("self.random.random() < 0.1", sometimes)
        assert verdict(edit(*drawing)) == SAFE
        assert verdict(edit(*drawing, (', f"{change.key}:copy"', ""))) == STUCK

    @pytest.mark.parametrize("sometimes", ["uuid.uuid4().int % 5 == 3", "os.urandom(1)[0] < 20"])
    def test_a_branch_on_random_bytes_is_noticed(self, find, edit, sometimes):
        drawing = planted("two_copies"), IMPORTS, ("self.random.random() < 0.1", sometimes)
        finding = find(edit(*drawing, (', f"{change.key}:copy"', "")))
        assert finding.verdict == NOT_EXHAUSTED
        assert "random bytes" in finding.limits[0]

    @pytest.mark.parametrize("token", ["uuid.uuid4().bytes", "secrets.token_hex().encode()", "os.urandom(16)"])
    def test_a_token_adds_no_schedules(self, find, edit, token):
        drawn = 'b"%x" % self.random.getrandbits(64)'
        finding, constant = find(edit("lease", IMPORTS, (drawn, token))), find(edit("lease", (drawn, 'b"mine"')))
        assert (finding.verdict, finding.tally) == (SAFE, constant.tally)


def test_scan_has_more_than_one_page(verdict, edit):
    assert verdict(planted("scans")) == SAFE
    assert verdict(edit(planted("scans"), ("while cursor != 0:", "if cursor != 0:"))) == STUCK


def test_an_empty_page_is_not_the_end_of_a_scan(verdict, edit):
    assert (
        verdict(edit(planted("scans"), ("if found:", "if not found:\n                break\n            else:")))
        == STUCK
    )


class TestMemory:
    def test_each_node_has_its_own_modules(self, verdict):
        assert verdict(planted("module_memory"), "one_node") == SAFE
        assert verdict(planted("module_memory")) == STUCK

    def test_and_its_own_libraries(self, verdict, edit, tmp_path):
        write_files(tmp_path, {"shelf/__init__.py": "SLOTS = {}"})
        assert verdict(edit(planted("module_memory"), ("SLOTS = {}", "from shelf import SLOTS"))) == STUCK

    def test_the_near_tier_must_be_cleared_last(self, verdict, edit):
        far, near = "await self.cache.set(change.key, value, px=self.ttl)", "self.slots.pop(change.key, None)"
        near_first = edit(planted("two_tiers"), (f"{far}\n            {near}", f"{near}\n            {far}"))
        assert verdict(planted("two_tiers"), "one_node") == SAFE
        assert verdict(near_first, "one_node") == STUCK


class TestMessages:
    UNGUARDED = ("slot.append(value)", "self.slots[query.key] = [value]")

    @pytest.mark.parametrize("strategy", ["publishes", "tracks"])
    def test_a_node_is_stale_until_the_message_comes(self, find, strategy):
        finding = find(planted(strategy))
        assert (finding.verdict, finding.limits) == (A_WHILE, [])

    @pytest.mark.parametrize("strategy", ["publishes", "tracks"])
    def test_a_fill_after_the_message_sticks(self, find, edit, strategy):
        finding = find(edit(planted(strategy), self.UNGUARDED))
        assert finding.verdict == STUCK
        assert "gets the message" in diagrams.for_terminal(finding, finding.races[0])

    def test_a_message_may_be_lost(self, find, edit):
        listening = "async for message in subscription.listen():\n            self.slots"
        carries_on = """while True:
            try:
                message = await subscription.get_message(timeout=None)
            except Exception:
                continue
            message and self.slots"""
        finding = find(edit(planted("publishes"), (listening, carries_on)), "cache_failure")
        assert (STUCK, "a message is lost") in [(race.verdict, race.fault) for race in finding.races]


@pytest.mark.parametrize(
    "unawaited", ["self.spawn(self.cache.delete, change.key)", "asyncio.create_task(self.cache.delete(change.key))"]
)
def test_a_delete_that_is_not_awaited_is_late_and_dies_with_its_node(find, verdict, edit, unawaited):
    strategy = edit("lease", IMPORTS, (DELETE, unawaited))
    assert verdict(strategy) == A_WHILE
    races = find(strategy, "node_crash").races
    assert (STUCK, "the writer's timer dies with its node") in [(race.verdict, race.fault) for race in races]


def test_a_high_water_mark_skips_a_row_that_commits_late(verdict, edit):
    above_the_mark = ("id NOT IN (SELECT id FROM handled)", "id > (SELECT coalesce(max(id), 0) FROM handled)")
    marking = edit(planted("polled_outbox"), above_the_mark)
    assert verdict(planted("polled_outbox"), "two_products") == A_WHILE
    assert verdict(marking, "two_writers") == A_WHILE  # the row's lock keeps ids in the order of the commits
    assert verdict(marking, "two_products") == STUCK


def test_a_replica_fills_an_old_row_under_a_good_lease(verdict, edit):
    assert verdict("lease", "replica") == STUCK
    assert verdict(edit("lease", ("query.load()", "query.load(primary=True)")), "replica") == SAFE
    assert verdict("version_guard", "replica") == SAFE
    assert verdict("no_cache", "replica") == A_WHILE


def test_the_wal_tells_of_a_row_before_it_is_visible_and_notify_does_not(verdict, edit):
    on_the_wal = edit(planted("lease_and_feed"), ("import notify", "import wal"), ("notify.NotifyFeed", "wal.WalFeed"))
    assert verdict(planted("lease_and_feed")) == A_WHILE
    assert verdict(on_the_wal) == STUCK
    assert verdict("guarded_cdc", "external_write") == A_WHILE  # its tombstone refuses the old row


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("await asyncio.to_thread(int)", "thread"),
        ("__import__('threading').Thread(target=int).start()", "thread"),
        ("open(__file__ + '.log', 'w').close()", "file"),
        ("with (s := __import__('socket')).socket(s.AF_UNIX) as own: own.connect_ex(__file__ + '.sock')", "connection"),
        ("__import__('sqlite3').connect(':memory:').close()", "SQLite"),
        ("time.sleep(0.001)", "time.sleep"),
        ("await self.cache.randomkey()", "RANDOMKEY"),
        ("await self.db.fetch('SELECT now()')", "now in SQL"),
    ],
)
def test_what_it_cannot_explore_it_names(find, edit, line, named):
    finding = find(edit("lease", IMPORTS, (DELETE, f"{DELETE}\n        {line}")))
    assert finding.verdict == NOT_EXHAUSTED
    assert any(named in limit for limit in finding.limits), finding.limits
