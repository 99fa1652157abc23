"""Which read made each load, and which load a command may be storing."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from harness.model.kinds import NONE
from harness.proxy.under_way import Op, Timeline, UnderWay, WireCall
from harness.results.records import UNCLEAR, WireKind

_UNAWAITED_NS = 200_000_000  # how long after its read a fill may still come


@dataclass(slots=True, eq=False)
class Load:
    by: Op | None  # None in the background
    node: int
    subject: int
    version: int
    write_id: int
    source: int
    sent_ns: int
    done_ns: int
    handed_ns: int
    is_stored: bool = False  # under a key that reads look at; what follows that is a lock's release or the like


VersionAt = Callable[[int, int, int], int]  # of a subject, by a write's id or else by the time


def find_loads(timeline: Timeline, version_at: VersionAt) -> tuple[list[Load], int]:
    """With how many more there were, which may have been some read's."""
    writers_shapes = {
        call.shape for call, now in timeline if call.kind == WireKind.LOAD and now.writes.every and not now.reads.every
        if any(subject in now.writes.of for subject in call.hints)
    }  # fmt: skip
    loads, unclear, have_loaded = [], 0, set[Op]()
    for call, now in timeline:
        if call.kind != WireKind.LOAD:
            continue
        named = [subject for subject in call.hints if subject != NONE]
        owners = _owners(call, now, named, have_loaded, call.shape in writers_shapes)
        is_background = not owners and len(named) == 1 and not now.has(named[0])
        unclear += bool(now.reads.every) and not (owners or is_background or any(map(now.has, named)))
        have_loaded.update(owners)
        for owner in [None] if is_background else owners:
            subject = next(iter(owner.versions)) if owner else named[0]
            if owner and owner.is_read and owner.is_ok:
                version, write_id = owner.versions[subject], owner.write_id
            else:
                version, write_id = version_at(subject, call.write_id, call.sent_ns), call.write_id
            times = call.sent_ns, call.done_ns, call.handed_ns
            loads.append(Load(owner, call.node, subject, version, write_id, call.source, *times))
    return loads, unclear


def _owners(call: WireCall, now: UnderWay, named: list[int], have_loaded: set[Op], writers_too: bool) -> list[Op]:
    """An ORM's write loads its row first. A statement that returns several rows may serve several reads."""

    def possible(ops: Iterable[Op]) -> list[Op]:
        return [op for op in ops if op not in have_loaded and (op.end_ns >= call.handed_ns or not op.is_ok)]

    def likeliest(reads: list[Op]) -> list[Op]:
        return sorted(reads, key=lambda op: (op.write_id != call.write_id != NONE, op.end_ns))[:1]

    by_subject = []
    for subject in named:
        writes = [op for op in possible(now.writes.of.get(subject, ())) if not op.has_committed_by(call.sent_ns)]
        reads = possible(now.reads.of.get(subject, ()))
        by_subject += writes[:1] if writes and (writers_too or not reads) else likeliest(reads)
    if by_subject or any(map(now.has, named)):
        return by_subject if call.result == UNCLEAR else likeliest(by_subject)
    if len(now.reads.every) + len(now.writes.every) > 8:
        return []
    anyone = possible([*now.reads.every, *now.writes.every])
    by_value = [op for op in anyone if op.is_read and op.write_id == call.write_id]
    return likeliest(by_value) or (anyone if len(anyone) == 1 and not named else [])


class RecentLoads:
    """It must be asked in the order of time."""

    def __init__(self, loads: Iterable[Load]) -> None:
        self._coming = sorted(loads, key=lambda load: -load.handed_ns)
        self._recent: defaultdict[tuple[int, int], list[Load]] = defaultdict(list)

    def not_yet_stored(self, call: WireCall, subject: int) -> Load | None:
        """One whose value the command shows, if it does. Of those, the one whose read ends next, or else the latest."""
        while self._coming and self._coming[-1].handed_ns <= call.asked_ns:
            load = self._coming.pop()
            self._recent[load.node, load.subject].append(load)
        if not (recent := self._recent.get((call.node, subject))):
            return None
        recent[:] = [load for load in recent if call.asked_ns < _last_ns(load) and not load.is_stored]
        unstored = recent[::-1]
        unstored.sort(key=lambda load: load.by.end_ns if load.by and load.by.end_ns >= call.handed_ns else inf)
        same_value = [load for load in unstored if max(load.write_id, 0) == max(call.write_id, 0)]
        return next(iter(same_value or (unstored if call.write_id == NONE else ())), None)


def _last_ns(load: Load) -> int:
    """After its commit, what a write stores is its own value."""
    if load.by and not load.by.is_read:
        return load.by.end_ns if load.by.commit_ns == NONE else load.by.commit_ns
    return max(load.handed_ns, load.by.end_ns if load.by else 0) + _UNAWAITED_NS
