"""Matching commands on the wire to operations, by key, value and time. It gives the rows that the seam in Python does.

One connection carries many requests, so this is inference. No verdict rests on it, only causes and the hit ratio.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from harness.model.kinds import NONE
from harness.model.layout import FIRST_VERSION
from harness.proxy import missing
from harness.proxy.loaders import Load, RecentLoads
from harness.proxy.subjects import Subjects
from harness.proxy.under_way import Op, Timeline, UnderWay, WireCall
from harness.results import records
from harness.results.records import BACKGROUND, CACHE, NO_LOAD, READER, WRITER, WireKind, pack_call

_NEARLY_ALL, _MOST, _SOME = 0.9, 0.6, 0.1
_WAITING_WRITES = 50  # of one subject
_STORE_NOTHING = frozenset(
    name.encode()
    for name in (
        "DEL", "UNLINK", "GETDEL", "HDEL", "SREM", "ZREM", "INCR", "INCRBY", "DECR", "DECRBY", "HINCRBY", "SADD",
        "FLUSHDB", "FLUSHALL", *records.PUBLISHES,
    )
)  # fmt: skip
_SET_A_TTL = frozenset((b"EXPIRE", b"PEXPIRE", b"EXPIREAT", b"PEXPIREAT", b"PERSIST"))


@dataclass
class _Habit:
    """How often the commands of one shape came with each kind of company."""

    uses: int = 0
    with_a_read: int = 0
    after_a_load: int = 0
    after_a_load_alone: int = 0  # with no write beside it
    with_a_write: int = 0
    before_a_commit: int = 0
    delays_ns: list[int] = field(default_factory=list)  # since the end of the last write on its node

    @cached_property
    def longest_delay_ns(self) -> float:
        """That a write waits for it, with a margin."""
        return 2 * sorted(self.delays_ns)[len(self.delays_ns) * 3 // 4] + 20e6 if self.delays_ns else 0

    @property
    def is_of_readers(self) -> bool:
        return self.with_a_read >= _NEARLY_ALL * self.uses > self.with_a_write or self.is_of_fills

    @property
    def is_of_fills(self) -> bool:
        return self.after_a_load >= _NEARLY_ALL * self.uses and self.after_a_load > self.with_a_write

    @property
    def may_be_a_fill(self) -> bool:
        """Writes may send the same command, with their own value."""
        return self.after_a_load_alone > self.after_a_load / 2 and self.after_a_load > self.uses / 100

    @property
    def is_of_writers(self) -> bool:
        return self.with_a_write >= _NEARLY_ALL * self.uses and self.with_a_write >= self.with_a_read


class Commits:
    def __init__(self, ops: Iterable[Op]) -> None:
        writes = sorted((op for op in ops if not op.is_read and op.commit_ns != NONE), key=attrgetter("commit_ns"))
        self.by_id = {op.write_id: op for op in writes}
        self._of: defaultdict[int, list[Op]] = defaultdict(list)
        for op in writes:
            for subject in op.versions:
                self._of[subject].append(op)

    def before(self, subject: int, at_ns: int, most: int) -> list[Op]:
        """The latest few, oldest first."""
        writes = self._of.get(subject, [])
        place = bisect_left(writes, at_ns, key=attrgetter("commit_ns"))
        return writes[max(0, place - most) : place]

    def version_at(self, subject: int, write_id: int, at_ns: int) -> int:
        write = self.by_id.get(write_id)
        writes = [write] if write and subject in write.versions else self.before(subject, at_ns, most=1)
        return writes[0].versions[subject] if writes else FIRST_VERSION


class Owners:
    def __init__(
        self, timeline: Timeline, subjects: Subjects, commits: Commits, loads: Sequence[Load],
        accidents: missing.Accidents,
    ) -> None:  # fmt: skip
        self._accidents = accidents
        self._timeline, self._subjects, self._commits, self._loads = timeline, subjects, commits, loads
        self._fills, self._others = bytearray(), bytearray()
        self._habits: defaultdict[tuple[int, bool], _Habit] = defaultdict(_Habit)
        self._commands_of: Counter[Op] = Counter()
        self._delays_ns: dict[Op, int] = {}  # of the writes that had a command after their answer
        self._unexplained = 0

    def calls(self) -> bytes:
        """Packed rows. Without its fills, every cause is unknown."""
        self._learn_habits()
        recent = RecentLoads(self._loads)
        for call, now in self._timeline:
            if call.kind == WireKind.CHANGE:
                self._place(call, now, recent)
            elif call.kind == WireKind.MESSAGE:
                self._message(call, now)
        writes = [op for op in self._commits.by_id.values() if op.node >= 0]
        self._others += b"".join(missing.lost_timers(writes, self._delays_ns, self._accidents))
        self._others += b"".join(missing.failed_in_the_client(writes, self._commands_of, self._accidents))
        is_in_the_dark = self._unexplained > _SOME * len(writes) and len(self._commands_of) < _NEARLY_ALL * len(writes)
        return bytes(self._others if is_in_the_dark else self._others + self._fills)

    def _learn_habits(self) -> None:
        recent = RecentLoads(self._loads)
        for call, now in self._timeline:
            if call.kind == WireKind.CHANGE:
                habit, subjects = self._about(call, now)
                is_after_a_load = any(recent.not_yet_stored(call, each) for each in subjects)
                writes = [op for each in subjects for op in now.writes.of.get(each, ())]
                if len(subjects) == 1 and not writes and not is_after_a_load:
                    earlier = self._commits.before(subjects[0], call.sent_ns, most=_WAITING_WRITES)
                    habit.delays_ns += [call.asked_ns - op.end_ns for op in earlier if op.node == call.node][-1:]
                habit.uses += 1
                habit.before_a_commit += bool(writes) and not any(op.has_committed_by(call.sent_ns) for op in writes)
                if is_after_a_load and call.command not in _STORE_NOTHING:
                    habit.after_a_load += 1
                    habit.after_a_load_alone += not writes
                habit.with_a_read += any(each in now.reads.of for each in subjects) if subjects else bool(now.reads.of)
                habit.with_a_write += bool(writes if subjects else now.writes.of)

    def _about(self, call: WireCall, now: UnderWay) -> tuple[_Habit, list[int]]:
        """Hashed keys all look alike, so a shared one has a habit apart from the others."""
        subjects = self._subjects_of(call, now)
        return self._habits[call.shape, bool(call.redis_key and not subjects)], subjects

    def _subjects_of(self, call: WireCall, now: UnderWay) -> list[int]:
        subjects, write = self._subjects.of(call, now), self._commits.by_id.get(call.write_id)
        by_value = list(write.versions) if write and write.start_ns < call.asked_ns else []
        return [each for each in subjects if each in by_value] or subjects or by_value

    def _place(self, call: WireCall, now: UnderWay, recent: RecentLoads) -> None:
        habit, subjects = self._about(call, now)
        may_store = call.command not in _STORE_NOTHING and call.command not in _SET_A_TTL
        takes_an_entry_away = call.command in _STORE_NOTHING and call.redis_key in self._subjects.looked_at
        writes = [(op, each) for each in subjects for op in self._likeliest(now.writes.of.get(each, ()), call, habit)]
        if habit.before_a_commit < _SOME * habit.uses:  # then such a one is an earlier write's timer
            writes = [(op, each) for op, each in writes if op.has_committed_by(call.sent_ns)]
        load = next(filter(None, (recent.not_yet_stored(call, each) for each in subjects)), None) if may_store else None
        shows_a_write = any(op.write_id == call.write_id for op, _ in writes)
        stores_for_a_write = may_store and writes and (shows_a_write or habit.may_be_a_fill)
        shows_the_load = load and load.write_id == call.write_id != NONE
        if load and (habit.is_of_readers or ((shows_the_load or habit.may_be_a_fill) and not shows_a_write)):
            self._fill(call, load)
        elif habit.is_of_readers and not ((takes_an_entry_away and subjects) or stores_for_a_write):
            return  # such as a lock, a lease or a count
        elif call.command in _SET_A_TTL and not habit.is_of_writers:
            return
        elif subjects and not writes:
            self._in_the_background(call, subjects, habit)
        elif not subjects and habit.is_of_writers:
            self._for_all_writes(call, now)
        else:
            self._unexplained += not subjects
            for write, subject in writes:
                shown = call._replace(write_id=write.write_id) if stores_for_a_write else call  # also if compressed
                self._invalidation(shown, write, subject, call.redis_key)

    def _likeliest(self, writes: Iterable[Op], call: WireCall, habit: _Habit) -> list[Op]:
        def unlikeliness(op: Op) -> tuple[int, ...]:
            is_unusual = op.has_committed_by(call.sent_ns) == (habit.before_a_commit > _MOST * habit.uses)
            return (
                op.write_id != call.write_id,
                op.end_ns < call.handed_ns,
                is_unusual,
                op in self._commands_of,
                op.end_ns,
            )

        return sorted(writes, key=unlikeliness)[:1]

    def _for_all_writes(self, call: WireCall, now: UnderWay) -> None:
        """A shared key outdates all subjects, so it counts for each write that it may be for."""
        writes = [op for op in now.writes.every if op.end_ns >= call.handed_ns or not op.is_ok]
        for write in [op for op in writes if op.has_committed_by(call.sent_ns)] or writes:
            for subject in write.versions:
                self._invalidation(call, write, subject, 0)

    def _in_the_background(self, call: WireCall, subjects: list[int], habit: _Habit) -> None:
        """It is a timer of the writes that still wait for one on its node. Any other job counts for the latest."""
        if len(subjects) > 1:
            self._unexplained += 1
            return
        earlier = self._commits.before(subjects[0], call.sent_ns, most=_WAITING_WRITES)
        crashes = self._accidents.crashes
        born_ns = max((ns for node, ns in crashes if node == call.node and ns < call.asked_ns), default=0)
        own = [op for op in earlier if op.node == call.node and op.start_ns >= born_ns and op not in self._delays_ns]
        for write in [op for op in own if 0 < call.asked_ns - op.end_ns < habit.longest_delay_ns] or earlier[-1:]:
            self._invalidation(call, write, subjects[0], call.redis_key)
            self._delays_ns.setdefault(write, call.asked_ns - write.end_ns)

    def _fill(self, call: WireCall, load: Load) -> None:
        load.is_stored = call.redis_key in self._subjects.looked_at
        user, page = (load.by.user, load.by.page) if load.by else (NONE, NONE)
        self._fills += pack_call(
            CACHE, READER, call.result, load.source, call.node, user, NONE, call.command, call.redis_key,
            load.subject, page, load.version, load.sent_ns, call.sent_ns, call.done_ns,
        )  # fmt: skip

    def _invalidation(self, call: WireCall, write: Op, subject: int, redis_key: int) -> None:
        self._commands_of[write] += 1
        stored = self._commits.by_id.get(call.write_id) if call.redis_key in self._subjects.looked_at else None
        if stored and subject in stored.versions and call.command not in _STORE_NOTHING and redis_key:
            write, version = stored, stored.versions[subject]
        else:
            version = NONE
        actor, user = (WRITER, write.user) if write.node == call.node else (BACKGROUND, NONE)
        self._others += pack_call(
            CACHE, actor, call.result, NO_LOAD, call.node, user, write.write_id, call.command, redis_key, subject, NONE,
            version, NONE, call.sent_ns, call.done_ns,
        )  # fmt: skip

    def _message(self, call: WireCall, now: UnderWay) -> None:
        subjects = self._subjects_of(call, now)
        subject, write = subjects[0] if len(subjects) == 1 else NONE, self._commits.by_id.get(call.write_id)
        self._others += pack_call(
            records.MESSAGE, records.REDIS, call.result, NO_LOAD, call.node, NONE, NONE, b"", 0, subject, NONE,
            write.versions.get(subject, NONE) if write else NONE, NONE, call.asked_ns, call.handed_ns,
        )  # fmt: skip
