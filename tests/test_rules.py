"""The pure rules, on histories made by hand: promises, validity, latency, feeds, ages, blame and timelines."""

import pandas as pd
import pytest
from support import STORED, Result

from harness import ANYTHING, Promise
from harness.model.kinds import NONE, READ, WRITE
from harness.report import terminal
from harness.results import words
from harness.results.facts import Facts
from harness.results.folder import read_facts
from harness.results.records import (
    APPLIED,
    BACKGROUND,
    CACHE,
    CALL_FIELDS,
    CONSUMER,
    CRASHED,
    DELIVER,
    FAILED,
    LOST_TIMER,
    PRIMARY,
    READER,
    REPLICA,
    TIMEOUT,
    WAITING,
    WRITER,
)
from harness.verify import latency
from harness.verify.history import History
from harness.verify.promises import Evidence, verdict
from harness.verify.summary import summarise
from harness.verify.validity import Pace, overload
from harness.workload.schema import Workload

MS = 1_000_000
TEMPLATE = read_facts(Result(STORED).run_folder("delete_after"))


def timed(start, end, due=None):
    return {"due_ns": (start if due is None else due) * MS, "start_ns": start * MS, "end_ns": end * MS, "lag_ns": 0}


def write(key, start, version=2, **more):
    identity = {"op": WRITE, "user": 9, "key": key, "version": version, "write_id": 100 * key + version, "node": 0}
    return identity | timed(start, start + 2) | {"commit_ns": (start + 1) * MS} | more


def read(key, start, version=1, **more):
    identity = {"op": READ, "key": key, "version": version, "write_id": 0 if version == 1 else 100 * key + version}
    return identity | {"node": 0} | timed(start, start + 1) | more


def call(key, sent, done=None, **more):
    row = dict.fromkeys(CALL_FIELDS, NONE) | {"call": CACHE, "result": APPLIED, "subject": 2 * key, "command": ""}
    return row | {"source": PRIMARY, "sent_ns": sent * MS, "done_ns": (done or sent) * MS} | more


def fill(key, sent, done=None, **more):
    return call(key, sent, done, actor=READER, command="SET", version=1) | more


def for_write(key, sent, done=None, **more):
    return call(key, sent, done, actor=WRITER, command="DEL", write_id=100 * key + 2) | more


def summary_of(rows, calls=(), promise=None, worker=None, has_feed=False, entry_expires=True, **settings):
    """A valid run of one second."""
    content = TEMPLATE.model_dump(mode="json")
    content["config"] |= {"warmup": "0s", "duration": "1s", "ttl": "10s", "faults": []} | settings
    content["observed"] |= {"operations": len(rows), "commits": sum(row["op"] == WRITE for row in rows)}
    content["observed"]["serial"]["entry_expires"] = entry_expires
    content["observed"]["workers"][0] |= {"firings": []} | (worker or {})
    content |= {"has_feed": has_feed, "promises": [[promise.guarantee, list(promise.despite)]] if promise else []}
    return summarise(Facts.model_validate(content), History.of(rows), pd.DataFrame([fill(99, 0), *calls]))


@pytest.mark.parametrize(
    ("conditions", "evidence", "status"),
    [
        (set(), Evidence(), "held"),
        ({"rollback"}, Evidence(), "held"),
        ({"replica"}, Evidence(breaches=5), "not applicable"),
        (set(), Evidence(breaches=1), "broken"),
        (set(), Evidence(breaches=1, has_errors=True, excused=9, too_short=True), "broken"),
        (set(), Evidence(breaches=1, valid=False), "unproven"),
        (set(), Evidence(valid=False), "unproven"),
        (set(), Evidence(excused=1), "unproven"),
        (set(), Evidence(was_tested=False), "unproven"),
        (set(), Evidence(has_errors=True), "unproven"),
        (set(), Evidence(too_short=True), "unproven"),
    ],
)
def test_a_promises_status(conditions, evidence, status):
    assert verdict(Promise("never_stale", despite=("Rollback",)), conditions, evidence).status == status


TIMED_OUT = [write(0, 10, outcome=TIMEOUT), read(0, 20), write(1, 10)]
NEVER_STALE, OWN_WRITES = Promise("never_stale"), Promise("read_your_writes")


@pytest.mark.parametrize(
    ("promise", "rows", "status", "breaches"),
    [
        (NEVER_STALE, TIMED_OUT, "unproven", 0),
        (NEVER_STALE, [*TIMED_OUT, read(1, 20)], "broken", 1),
        (NEVER_STALE, [*TIMED_OUT, write(0, 30, version=3), read(0, 40)], "broken", 1),
        (Promise("never_stale", ANYTHING), TIMED_OUT, "broken", 1),
        (NEVER_STALE, [write(0, 10), read(0, 20, version=2)], "held", 0),
        (NEVER_STALE, [write(0, 10), read(1, 20)], "unproven", 0),
        (OWN_WRITES, [write(0, 10), read(0, 20)], "unproven", 0),
        (OWN_WRITES, [write(0, 10), read(0, 20, version=2, user=9)], "held", 0),
    ],
)
def test_only_a_timed_out_writes_own_episodes_are_excused(promise, rows, status, breaches):
    (found,) = summary_of(rows, promise=promise).promises
    assert (found.status, found.breaches) == (status, breaches)


@pytest.mark.parametrize(
    ("settings", "pace", "problem"),
    [
        ({}, Pace(), None),
        ({}, Pace(blocked=0.2), "blocked"),
        ({}, Pace(wanted=0.95), "overloaded"),
        ({}, Pace(lag_p99_ms=60), "lagged"),
        ({"rate": "max"}, Pace(wanted=1, lag_p99_ms=60), None),
        ({"rate": "max"}, Pace(blocked=0.2), "blocked"),
        ({"users": 24}, Pace(queued=0.5), "raise users to 500"),
        ({"users": 24}, Pace(delivered=0.5, own_waiting_ns=50 * MS), "raise users to 500"),
        ({}, Pace(delivered=0.5), "raise users"),
        ({}, Pace(delivered=0.5, queued=0.9, own_waiting_ns=900 * MS), None),
    ],
)
def test_overload(settings, pace, problem):
    found = overload(Workload(**settings), pace)
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    ("worker", "settings", "problem"),
    [
        ({"own_connection": True}, {}, None),
        ({"own_connection": True}, {"delays": {"cache": {"share": 1, "max": "1ms"}}}, "delays.cache cannot reach"),
        ({"used_cache": False}, {"delays": {"cache": {"share": 1, "max": "1ms"}}}, "delays.cache cannot reach"),
        ({"own_connection": True}, {"faults": [{"kind": "cache_outage"}]}, "cache_outage cannot reach"),
        ({}, {"faults": [{"kind": "cache_outage"}]}, "never fired"),
        ({"foreign_files": ["/a.lua"]}, {}, "other revision"),
    ],
)
def test_validity(worker, settings, problem):
    problems = summary_of([write(0, 10), read(0, 20)], worker=worker, **settings).problems
    assert [problem in each for each in problems] == ([True] if problem else [])


def test_the_wait_behind_ones_own_operation_counts_only_while_nobody_is_served():
    queued = {"op": READ} | timed(500, 501, due=100)
    served = [{"op": READ} | timed(start, start + 1) for start in range(90, 110)]
    stuck = [{"op": READ} | timed(start, 500) for start in range(90, 110)]
    assert latency.latency_ns(History.of([queued, *served]))[0] == 1 * MS
    assert latency.latency_ns(History.of([queued, *stuck]))[0] == 400 * MS
    assert (
        latency.latency_ns(History.of([row | {"source": PRIMARY} for row in (queued, *stuck)] + served))[0] == 400 * MS
    )


def test_events_that_still_wait_are_backlog_and_lag_and_not_lost():
    rows = [*(write(key, 10 + key) for key in range(4)), read(1, 50), read(3, 50)]
    events = [for_write(0, 20, call=DELIVER), for_write(2, 900, call=WAITING), for_write(3, 900, call=WAITING)]
    calls = [fill(1, 0), fill(3, 0), *(event | {"actor": CONSUMER} for event in events)]
    summary = summary_of(rows, calls, has_feed=True, thresholds={"feed.lag_ms.max": "< 5000"})
    feed, causes = summary.figures.feed, summary.figures.stale.causes
    assert (feed.events, feed.waiting, feed.lost, feed.backlog_max, feed.lag_ms.max) == (1, 2, 1, 3, 887)
    assert (causes.invalidation_pending, causes.invalidation_lost) == (1, 1)
    assert not summary.thresholds[0].held


@pytest.mark.parametrize(
    ("rows", "calls", "ttl", "bound"),
    [
        ([], [], "10s", 9988),
        ([], [], "600ms", None),
        ([read(0, 700, version=2)], [], "10s", None),
        ([], [for_write(0, 700)], "10s", None),
        ([], [for_write(0, 1500)], "10s", 1488),
    ],
)
def test_an_age_is_cut_short_unless_the_run_saw_the_old_value_go(rows, calls, ttl, bound):
    summary = summary_of([write(0, 10), read(0, 500), *rows], [fill(0, 0), *calls], ttl=ttl)
    stale = summary.figures.stale
    assert (stale.age_ms.max, stale.age_bound_ms) == (488, bound)
    assert stale.age_cut_short == summary.worst[0].cut_short == (bound is not None)


@pytest.mark.parametrize(
    ("entry_expires", "calls", "ttl", "cut_short", "bound", "held"),
    [
        (True, [fill(0, 0)], "3s", True, 2988, True),
        (None, [fill(0, 0)], "3s", True, None, False),
        (False, [fill(0, 0)], "3s", True, None, False),
        (True, [], "3s", True, None, False),  # the value was kept inside a node
        (False, [fill(0, 0), for_write(0, 1500)], "3s", True, 1488, True),
        (True, [fill(0, 0)], "600ms", False, None, True),
        (None, [fill(0, 0)], "600ms", False, None, True),
        (False, [fill(0, 0)], "600ms", True, None, False),
    ],
)
def test_the_ttl_bounds_only_an_entry_that_is_known_to_expire(entry_expires, calls, ttl, cut_short, bound, held):
    limit = {"stale.age_ms.max": "< 3100"}
    summary = summary_of([write(0, 10), read(0, 500)], calls, entry_expires=entry_expires, ttl=ttl, thresholds=limit)
    stale = summary.figures.stale
    assert (stale.age_cut_short, stale.age_bound_ms, summary.thresholds[0].held) == (cut_short, bound, held)


def struck_by(kind, start, end, rows, calls, worker=None, **settings):
    """The summary, the stale reads that the fault is charged with, and the causes that occur."""
    firing = {"fault": 0, "number": 0, "start_ns": start * MS, "end_ns": end * MS, "share": 0, "hit": {"things": 1}}
    firing["node"] = 0 if kind == "node_crash" else None
    summary = summary_of(
        rows, calls, worker={"firings": [firing]} | (worker or {}), faults=[{"kind": kind}], **settings
    )
    causes = {name for name, count in summary.figures.stale.causes.model_dump().items() if count}
    return summary, summary.faults[0].firings[0].stale_reads, causes


def handled(key, at):
    return [for_write(key, at) | {"actor": CONSUMER}, for_write(key, at, call=DELIVER) | {"actor": CONSUMER}]


def refused(key, at):
    return for_write(key, at, result=FAILED) | {"actor": CONSUMER}


@pytest.mark.parametrize(
    ("kind", "end", "other_commit", "calls", "caused"),
    [
        ("feed_outage", 310, 1, [*handled(1, 201), *handled(0, 451)], 0),
        ("feed_outage", 310, 261, [*handled(1, 461), *handled(0, 451)], 0),  # every event met the outage
        ("feed_outage", 310, 1, [for_write(key, 900, call=WAITING) for key in (0, 1)], 0),
        ("feed_outage", 600, 1, [*handled(1, 201), *handled(0, 650)], 1),
        ("feed_outage", 600, 1, [*handled(1, 3), *handled(0, 650)], 3),
        ("feed_outage", 600, 1, handled(1, 201), 1),  # the event is lost
        ("cache_outage", 600, 1, [*handled(1, 201), refused(0, 451), *handled(0, 650)], 1),
        ("cache_outage", 600, 111, [refused(1, 311), *handled(1, 311), *handled(0, 451)], 0),
    ],
)
def test_a_held_up_event_is_charged_only_beyond_its_ordinary_lag(kind, end, other_commit, calls, caused):
    late_read = read(0, 500, version=1 if caused else 2)
    rows = [write(1, other_commit - 1), write(0, 250), read(0, 305), read(0, 400), late_read]
    assert struck_by(kind, 300, end, rows, [fill(0, 0), *calls], has_feed=True)[1] == caused


@pytest.mark.parametrize(
    ("calls", "worker", "caused", "cause"),
    [
        ([fill(0, 0)], {}, 0, "never_invalidated"),
        ([fill(0, 0), for_write(1, 6, 7)], {}, 0, "never_invalidated"),  # the write's own command, not its task's
        ([fill(0, 0), for_write(1, 6, 40)], {}, 1, "invalidation_lost"),
        ([fill(0, 0), for_write(1, 40)], {"drained": False}, 1, "invalidation_lost"),
        ([fill(0, 0), for_write(1, 100, call=LOST_TIMER)], {}, None, "unknown"),  # every timer died
        ([fill(0, 0)], {"drained": False}, None, "unknown"),
        ([fill(0, 0)], {"own_connection": True}, None, "unknown"),
        ([], {}, None, "unknown"),  # the value was kept inside a node
    ],
)
def test_a_dead_timer_is_a_lost_invalidation_only_if_others_invalidate(calls, worker, caused, cause):
    rows, calls = [write(1, 5), write(0, 50), read(0, 400)], [*calls, for_write(0, 100, call=LOST_TIMER)]
    summary, *found = struck_by("node_crash", 100, 101, rows, calls, worker)
    assert found == [caused, {cause}]
    said = words.fault(summary.faults[0])
    assert ("left nothing stale" in said, "is not known" in said) == (caused == 0, caused is None)


@pytest.mark.parametrize("in_flight", [[], [for_write(0, 100, result=FAILED)]])
def test_a_read_before_the_crash_is_not_the_crashs(in_flight):
    rows = [write(1, 5), write(0, 50), read(0, 60), read(0, 400)]
    calls = [fill(0, 0), for_write(1, 40), for_write(0, 100, call=LOST_TIMER), *in_flight]
    assert struck_by("node_crash", 100, 101, rows, calls)[1:] == (1, {"invalidation_pending", "invalidation_lost"})


def flushed(key, at):
    return call(key, at, actor=BACKGROUND, command="DEL")


USUAL = flushed(1, 106)  # 100 ms after its write
REWRITTEN = [write(0, 300), write(0, 420, version=3)]


@pytest.mark.parametrize(
    ("rows", "calls", "caused", "cause"),
    [
        ([write(0, 300)], [USUAL], 1, "invalidation_lost"),
        ([write(0, 349, outcome=CRASHED)], [USUAL], 1, "invalidation_lost"),
        ([write(0, 300)], [], 0, "never_invalidated"),
        ([write(0, 300, node=1)], [USUAL], 0, "never_invalidated"),
        ([write(0, 360)], [USUAL], 0, "never_invalidated"),
        ([write(0, 10)], [USUAL], 0, "never_invalidated"),  # forgotten long before the crash
        ([write(0, 300)], [USUAL, flushed(0, 470)], 0, "invalidation_pending"),  # the queue outlived the node
        # The command may be for either write of key 0, so what became of key 2 decides.
        ([*REWRITTEN, write(2, 310)], [USUAL, flushed(0, 470)], 1, "invalidation_lost"),
        ([*REWRITTEN, write(2, 310)], [USUAL, flushed(0, 470), flushed(2, 470)], 0, "invalidation_pending"),
        (REWRITTEN, [USUAL, flushed(0, 470)], None, "invalidation_pending"),
    ],
)
def test_a_queue_that_died_with_its_node_is_the_crashs(rows, calls, caused, cause):
    rows = [write(1, 5), *rows, read(0, 460), read(5, 990)]
    assert struck_by("node_crash", 350, 351, rows, [fill(0, 0), *calls], nodes=2)[1:] == (caused, {cause})


def test_the_terminal_says_where_a_feeds_lag_ends(capsys):
    terminal.show([summary_of([write(0, 10), read(0, 50, version=2)], handled(0, 20), has_feed=True)])
    assert "commit until on_changes returned: p50 9 ms" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("struck", "calls", "caused"),
    [
        (write(0, 99, outcome=CRASHED), [fill(0, 0)], 1),
        (write(0, 50), [fill(0, 0), for_write(0, 100, call=LOST_TIMER)], 1),
        (write(0, 99), [for_write(0, 101), fill(0, 150, source=REPLICA, loaded_ns=140 * MS)], 0),
        (write(0, 99), [for_write(0, 101), fill(0, 150)], 0),  # a late fill, on a node that lived
    ],
)
def test_a_crash_is_charged_with_what_it_caused(struck, calls, caused):
    firing = {"fault": 0, "number": 0, "start_ns": 100 * MS, "end_ns": 101 * MS, "share": 0, "hit": {"nodes": 1}}
    rows, calls = [struck, read(0, 401), write(1, 5)], [*calls, for_write(1, 7), for_write(1, 30)]
    summary = summary_of(rows, calls, worker={"firings": [firing]}, faults=[{"kind": "node_crash"}])
    (found,) = summary.faults[0].firings
    assert (summary.figures.stale.reads, found.stale_reads, found.stale_after_ms) == (1, caused, 300 * caused)


@pytest.mark.parametrize(
    ("calls", "order"),
    [
        ([for_write(0, 11, 16), fill(0, 12, 14)], ["DEL", "SET", "gets"]),  # the later reply was for the earlier call
        ([fill(0, 0), for_write(0, 49, 50)], ["SET", "gets", "DEL"]),
    ],
)
def test_a_timeline_never_shows_a_delete_between_the_fill_and_its_stale_read(calls, order):
    (episode,) = summary_of([write(0, 10), read(0, 50)], calls).worst
    assert [word for event in episode.events if (word := event.what.split()[0]) in order] == order
