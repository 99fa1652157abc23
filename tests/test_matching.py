"""Matching calls on the wire to operations, on small traces whose times are given."""

import pickle
from struct import pack

import numpy as np
import pandas as pd
import pytest

from harness.model.kinds import NONE, READ, WRITE
from harness.model.layout import Layout
from harness.proxy.matching import match
from harness.proxy.missing import Accidents
from harness.results import records
from harness.results.records import PRIMARY, WireKind
from harness.results.spool import CALL_ROW, OPERATION_ROW, WIRE_ROW
from harness.service.database import Table
from harness.service.recogniser import ServiceRecogniser
from harness.service.rows import BASE, Rows
from harness.workload.schema import Workload

MS = 10**6


def op(kind, item, start, end, user, version=1, write_id=0, commit=None, node=0):
    times = [start * MS, start * MS, NONE if commit is None else commit * MS, end * MS]
    return records.pack_operation(kind, 0, 0, node, user, item, version, NONE, write_id, *times, 0, 0, 0)


def call(kind, at, command="", key=0, hint=NONE, write_id=NONE, result=0, node=0, handed=None):
    times = [at * MS] * 3 + [(handed or at) * MS]
    shape, hints = sum(command.encode()), [hint, NONE, NONE]
    return records.pack_wire(kind, result, PRIMARY, node, command.encode(), shape, key, *hints, write_id, *times)


def look(at, key, result=records.MISSED, **more):
    return call(WireKind.LOOK, at, "GET", key, result=result, **more)


def load(at, item, **more):
    return call(WireKind.LOAD, at, hint=2 * item, **more)


def change(at, command, key, **more):
    return call(WireKind.CHANGE, at, command, key, **more)


def matched(ops, wire, **accidents):
    """The operations, and each command as (name, actor, user, item, version)."""
    operations = np.frombuffer(b"".join(ops), OPERATION_ROW).copy()
    found = match(
        operations, np.frombuffer(b"".join(wire), WIRE_ROW).copy(), Layout("x", Workload()), Accidents(**accidents)
    )
    calls = pd.DataFrame(np.frombuffer(found.calls, CALL_ROW)).query(f"call != {records.LOAD}").sort_values("sent_ns")
    return operations, [
        (
            row.command.decode() or records.CALLS[row.call],
            records.ACTORS[row.actor],
            row.user,
            row.subject // 2,
            row.version,
        )
        for row in calls.itertuples()
    ]


def test_hashed_keys_are_told_apart_by_what_was_under_way():
    ops = [op(READ, 7, 0, 50, user=1), op(READ, 9, 0, 40, user=2), op(READ, 9, 60, 62, user=3)]
    ops += [op(WRITE, 7, 10, 20, user=4, version=2, write_id=2, commit=12, node=1), op(READ, 7, 70, 72, user=5)]
    wire = [look(1, 77), look(2, 99), load(3, 7, handed=30), load(4, 9, handed=31), change(13, "DEL", 77, node=1)]
    wire += [change(32, "SET", 99), change(33, "SET", 77), look(61, 99, records.APPLIED), look(71, 77, records.APPLIED)]
    operations, calls = matched(ops, wire)
    assert calls == [("DEL", "writer", 4, 7, NONE), ("SET", "reader", 2, 9, 1), ("SET", "reader", 1, 7, 1)]
    assert operations["source"].tolist() == [PRIMARY, PRIMARY, 0, 0, 0]
    assert operations["redis_key"].tolist() == [0, 0, 99, 0, 77]


def test_of_two_reads_of_a_key_the_slow_one_made_the_stalled_load():
    ops = [op(READ, 7, 0, 50, user=1), op(READ, 7, 1, 5, user=2)]
    operations, _ = matched(ops, [look(1, 77), look(2, 77, records.APPLIED), load(3, 7, handed=45)])
    assert operations["source"].tolist() == [PRIMARY, 0]


def test_a_lock_around_a_fill_is_neither_a_fill_nor_an_invalidation():
    wire = [look(1, 77), change(2, "SETNX", 5), load(3, 7), change(4, "SETEX", 77), change(5, "EVALSHA", 5)]
    assert matched([op(READ, 7, 0, 9, user=1)], wire)[1] == [("SETEX", "reader", 1, 7, 1)]


def test_fills_and_writes_that_send_the_same_command_with_a_hidden_value():
    ops = [op(READ, item, 10 * item, 10 * item + 5, user=item) for item in (1, 2)]
    ops += [op(READ, 7, 100, 150, user=3), op(WRITE, 7, 110, 160, user=4, version=2, write_id=2, commit=120)]
    wire = [each for n in (1, 2) for each in (look(10 * n + 1, n), load(10 * n + 2, n), change(10 * n + 3, "SET", n))]
    wire += [look(101, 77), load(102, 7, handed=140), change(121, "SET", 77), change(141, "SET", 77)]
    assert matched(ops, wire)[1][2:] == [("SET", "writer", 4, 7, 2), ("SET", "reader", 3, 7, 1)]


def test_the_load_that_an_orm_makes_before_it_saves_is_no_miss():
    ops = [op(WRITE, 3, 0, 9, user=1, version=2, write_id=2, commit=5), op(READ, 7, 20, 30, user=2)]
    ops += [op(WRITE, 7, 20, 29, user=3, version=2, write_id=4, commit=25)]
    operations, _ = matched(ops, [load(1, 3), look(21, 77, records.APPLIED), load(22, 7)])
    assert not operations["source"].any()


def test_a_timer_belongs_to_its_write_and_dies_with_its_node():
    starts = (0, 50, 1000, 2000)
    ops = [
        op(WRITE, 7, at, at + 2, user=n, version=n + 2, write_id=2 * n + 2, commit=at + 1)
        for n, at in enumerate(starts)
    ]
    wire = [change(at + 200, "DEL", 77, hint=14) for at in starts[:3]]
    _, calls = matched(ops, wire, crashes=[(0, 2100 * MS)])
    assert {user for name, _, user, *_ in calls if name == "DEL"} == {0, 1, 2}
    assert [user for name, _, user, *_ in calls if name == "lost_timer"] == [3]


def test_a_write_without_its_usual_command_during_an_outage_has_failed_in_the_client():
    ops = [
        op(WRITE, n, 10 * n, 10 * n + 5, user=n, version=2, write_id=2 * n + 2, commit=10 * n + 1) for n in range(12)
    ]
    usual, outages = [change(10 * n + 2, "DEL", n + 1) for n in range(11)], [(108 * MS, 200 * MS)]
    assert matched(ops, usual, outages=outages)[1][11:] == [("its command", "writer", 11, 11, NONE)]
    assert len(matched(ops, usual)[1]) == 11
    assert len(matched(ops, usual[:5], outages=outages)[1]) == 5  # then writes do not always send one


def test_a_read_is_put_down_to_memory_only_if_redis_told_its_node_nothing():
    ops = [
        op(READ, 7, 0, 5, user=1),
        op(READ, 7, 10, 15, user=2),
        op(READ, 9, 20, 25, user=3),
        op(READ, 3, 30, 35, user=4),
    ]
    wire = [look(1, 77, records.APPLIED), look(21, 1, records.APPLIED), look(31, 1, records.APPLIED)]
    places = [records.PLACES[place] for place in matched(ops, wire)[0]["found_in"]]
    assert places == ["redis", "node", "none", "none"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda n: b'{"price":%d}' % n,
        lambda n: pickle.dumps({"p": n, "name": "item*"}),
        lambda n: b"\xce" + pack(">i", n) + b"* ",
    ],
    ids=["json", "pickle", "big-endian"],
)
def test_a_written_number_shows_in_common_formats(encode):
    recogniser = ServiceRecogniser(Rows(["1"], True, ["5"], BASE), Table("t", "c", "t", "k", "c", "integer", "integer"))
    assert [recogniser.write_in([encode(BASE + each)]) for each in (2, 42, 70_000)] == [2, 42, 70_000]
    assert recogniser.write_in([encode(5)]) == NONE
