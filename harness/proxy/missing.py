"""Invalidations that never reached a proxy. Only what the other writes did shows that they were meant to come."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.model.kinds import NONE
from harness.proxy.under_way import Op
from harness.results import records
from harness.results.records import NO_LOAD, WRITER, pack_call

_RECONNECTING_NS = 2 * 10**9
_ENOUGH_WRITES = 10


class Accidents(NamedTuple):
    crashes: Sequence[tuple[int, int]] = ()  # each a node and a time
    outages: Sequence[tuple[int, int]] = ()  # from when until when connections to Redis were broken


def lost_timers(writes: Sequence[Op], delays_ns: Mapping[Op, int], accidents: Accidents) -> Iterator[bytes]:
    """If most writes are followed by a later command, one that had none and whose node died meanwhile lost it."""
    if not accidents.crashes or len(delays_ns) <= len(writes) / 2:
        return
    longest_ns = sorted(delays_ns.values())[len(delays_ns) * 99 // 100]
    for write in (op for op in writes if op.is_ok and op not in delays_ns):
        deaths = (ns for node, ns in accidents.crashes if node == write.node and 0 <= ns - write.end_ns <= longest_ns)
        if died_ns := min(deaths, default=None):
            yield from _rows(records.LOST_TIMER, records.APPLIED, b"", write, died_ns, died_ns)


def failed_in_the_client(writes: Sequence[Op], had_commands: Collection[Op], accidents: Accidents) -> Iterator[bytes]:
    """A client that is reconnecting, or whose breaker is open, fails a command without sending it."""
    struck_ns = {
        write: min(write.end_ns, ended)
        for began, ended in accidents.outages
        for write in writes
        if began <= write.end_ns and write.start_ns <= ended + _RECONNECTING_NS
    }
    spared = [write for write in writes if write not in struck_ns]
    witnesses, least_share = (spared, 0.9) if len(spared) >= _ENOUGH_WRITES else (writes, 0.25)
    if struck_ns and sum(write in had_commands for write in witnesses) >= least_share * len(witnesses):
        for write in (each for each in struck_ns if each not in had_commands):
            yield from _rows(records.CACHE, records.FAILED, b"its command", write, write.commit_ns, struck_ns[write])


def _rows(call: int, result: int, command: bytes, write: Op, sent_ns: int, done_ns: int) -> Iterator[bytes]:
    for subject in write.versions:
        yield pack_call(
            call, WRITER, result, NO_LOAD, write.node, write.user, write.write_id, command, 0, subject, NONE, NONE,
            NONE, sent_ns, done_ns,
        )  # fmt: skip
