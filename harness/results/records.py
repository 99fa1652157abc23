"""The fixed-size rows in which workers record operations and calls, and the names of their codes."""

from enum import IntEnum
from struct import Struct
from typing import NamedTuple

from harness.model.kinds import NONE, OPS

# `fault` is an error that the workload injected; `damaged` returned bytes that are not this key's value.
OUTCOMES = ("ok", "damaged", "error", "fault", "crashed", "timeout", "never_started", "unsettled")
OK, DAMAGED, ERROR, FAULT, CRASHED, TIMEOUT, NEVER_STARTED, UNSETTLED = range(8)

SOURCES = ("none", "primary", "replica")  # of an operation's last load()
NO_LOAD, PRIMARY, REPLICA = range(3)

# Where a read that made no load was seen to find its value.
PLACES = ("none", "redis", "node", "shared_load")
NOT_SEEN, IN_REDIS, IN_NODE, IN_SHARED_LOAD = range(4)

OPERATION_FIELDS = {
    "op": "b", "outcome": "b", "source": "b", "node": "h", "user": "i", "item": "i",
    "versions": "2i", "write_id": "q",
    "due_ns": "q", "start_ns": "q", "commit_ns": "q", "end_ns": "q", "lag_ns": "q",
    "found_in": "b", "redis_key": "I",
}  # fmt: skip

ACTORS = ("reader", "writer", "consumer", "background", "redis")
READER, WRITER, CONSUMER, BACKGROUND, REDIS = range(5)

CALLS = ("cache", "load", "deliver", "lost_timer", "evict", "waiting", "message")
CACHE, LOAD, DELIVER, LOST_TIMER, EVICT, WAITING, MESSAGE = range(7)

# A script's reply means what its author chose, so an empty one leaves open whether it stored anything.
# A delete has `missed` if it found none of its keys.
RESULTS = ("applied", "refused", "failed", "unclear", "missed")
APPLIED, REFUSED, FAILED, UNCLEAR, MISSED = range(5)

PUBLISHES = ("PUBLISH", "SPUBLISH")  # commands that are traced although they change no key

CALL_FIELDS = {
    "call": "b", "actor": "b", "result": "b", "source": "b", "node": "h", "user": "i", "write_id": "q",
    "command": "12s", "redis_key": "I", "subject": "i", "page": "i", "version": "i",
    "loaded_ns": "q", "sent_ns": "q", "done_ns": "q",
}  # fmt: skip


class WireKind(IntEnum):
    LOOK = 0  # a command that changes nothing
    CHANGE = 1
    MESSAGE = 2
    LOAD = 3
    COMMIT = 4


# What a proxy traces, one row for each key of a call. These rows become calls when the run is over.
WIRE_FIELDS = {
    "kind": "b", "result": "b", "source": "b", "node": "h", "command": "12s", "shape": "I", "redis_key": "I",
    "hints": "3i", "write_id": "q", "asked_ns": "q", "sent_ns": "q", "done_ns": "q", "handed_ns": "q",
}  # fmt: skip

CODES = {"op": OPS, "outcome": OUTCOMES, "source": SOURCES, "actor": ACTORS, "call": CALLS, "result": RESULTS}
CODES |= {"found_in": PLACES}

pack_operation = Struct("<" + "".join(OPERATION_FIELDS.values())).pack
pack_call = Struct("<" + "".join(CALL_FIELDS.values())).pack
pack_wire = Struct("<" + "".join(WIRE_FIELDS.values())).pack


def pack_never_started(kind: int, user: int, item: int, due_ns: int, end_ns: int) -> bytes:
    unknown = (NONE, NONE, NONE)  # its versions and its write
    times = (due_ns, NONE, NONE, end_ns, NONE)
    return pack_operation(kind, NEVER_STARTED, NO_LOAD, NONE, user, item, *unknown, *times, NOT_SEEN, 0)


class Batch(NamedTuple):
    """Packed rows, as a worker sends them."""

    operations: bytes
    calls: bytes
    wire: bytes


CAUSES = {
    "invalidation_pending": "the invalidation was still on its way",
    "never_invalidated": "nothing invalidated the entry",
    "invalidation_lost": "the invalidation failed or was lost",
    "refilled_before_commit": "refilled between the delete and the commit",
    "late_fill": "a slow reader put the old value back",
    "writers_reordered": "two writers reached the cache in the wrong order",
    "lagging_replica": "read from a lagging replica",
    "guard_evicted": "an old entry came back after its guard or counter was evicted",
    "wrong_key": "the write deleted another key than the one that was read",
    "local_memory": "the value came from the node's own memory",
    "shared_load": "the read joined a load that began before the write",
    "unknown": "the recorded calls do not show why",
}
