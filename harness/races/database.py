"""The real PostgreSQL as one schedule sees it: with a replica that lags, and commits that a feed hears of early."""

import re
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any

from harness.model import tables
from harness.model.layout import FIRST_VERSION
from harness.races.habits import Blocked, Habits
from harness.races.picks import Picks
from harness.races.sql import OLD_SNAPSHOT, only_waits, parts_of
from harness.races.stage import Stage
from harness.results.records import REPLICA
from harness.seam import operations
from harness.seam.operations import Read, Write
from harness.seam.origin import Origin

COMMITS = (operations.COMMIT, operations.UPDATE_AND_COMMIT)
_UNEXPLORED = re.compile(
    r"\b(now\s*\(|current_(timestamp|time|date)|localtime|\w+_timestamp\s*\(|random\s*\(|gen_random|uuidv\d|"
    r"pg_(try_)?advisory_lock|pg_current_|txid_|pg_notify|notify\b|listen\b)",
    re.IGNORECASE,
)
_PLAIN_SELECT = re.compile(
    r"\s*SELECT\b(?!.*(\bFOR\s+(UPDATE|SHARE|NO|KEY)\b|\bINTO\b|;\s*\S))", re.IGNORECASE | re.DOTALL
)
_HARMLESS = {  # before a bracket; any other function may change something
    "select", "from", "join", "where", "and", "or", "not", "in", "on", "using", "as", "any", "exists", "count", "min",
    "max", "sum", "coalesce", "greatest", "least", "array_agg", "unnest", "cast",
}  # fmt: skip


class Database:
    def __init__(self, stage: Stage, habits: Habits, picks: Picks) -> None:
        self.changes: list[tuple[str, str, str]] = []  # the statements that changed it, in order
        self.may_lock = False  # the strategy's own statements may hold locks
        self.unseen: set[Write] = set()  # in the WAL, and not yet visible
        self._stage, self._habits, self._picks = stage, habits, picks
        self._values = {item: [value] for item, value in stage.first_values.items()}  # all versions, oldest first
        self._commits: tuple[tuple[int, int], ...] | None = ()  # product and write, while nothing else has been run
        self._unsent: list[tables.Statement] = []
        self._on_the_replica = dict.fromkeys(self._values, FIRST_VERSION)

    def state(self) -> Hashable:
        return tuple(self.changes), frozenset(write.write_id for write in self.unseen), *self._on_the_replica.values()

    @property
    def lags(self) -> bool:
        return any(version < len(self._values[item]) for item, version in self._on_the_replica.items())

    def catch_up(self) -> None:
        self._on_the_replica = {item: self._visible(item) for item in self._values}

    def note(self, actor: str, step: str, arguments: Sequence[Any]) -> bool:
        """Whether the statement may have changed something."""
        is_own = step not in operations.STEPS
        if is_own:
            note_unexplored(step, self._habits)
        if _PLAIN_SELECT.match(step) and _HARMLESS.issuperset(re.findall(r"(\w+)\s*\(", step.lower())):
            return False
        self.changes.append((actor, step, repr(arguments) if is_own else ""))
        self._stage.wrote_tables |= is_own
        self.may_lock |= is_own
        return True

    async def run(self, step: str, statement: Callable[[], Awaitable[Any]], reason: Origin) -> Any:
        """Plain commits get the answers that the same ones got before. PostgreSQL sees them only if more follows."""
        stage, write = self._stage, reason if isinstance(reason, Write) else None
        is_plain = step == operations.UPDATE_AND_COMMIT and not (stage.feed or stage.set_up_statements)
        if not (write and is_plain and self._commits is not None and not (write.over or write.has_committed)):
            self._commits = None
            return await self._run_for_real(step, statement)
        self._commits += ((write.item, write.write_id),)
        if known := stage.updates.get(self._commits):
            self._unsent.append(tables.update(stage.layout, write.item, write.write_id))
            write.note_update(*known)
            write.note_commit()
        else:
            commits, self._commits = self._commits, None  # unless it succeeds
            await self._run_for_real(step, statement)
            stage.updates[commits], self._commits = (write.versions, write.value), commits
        return None

    async def _run_for_real(self, step: str, statement: Callable[[], Awaitable[Any]]) -> Any:
        self._stage.wrote_product |= bool(self.changes)
        while self._unsent:
            await self._stage.connections.primary.run("fetchrow", *self._unsent.pop(0))
        try:
            return await (self._stage.unless_blocked(statement()) if self.may_lock else statement())
        except Blocked:
            if step not in operations.STEPS and not only_waits(parts_of(step)):
                self._habits.limits.add(OLD_SNAPSHOT)
            raise

    def committed(self, write: Write) -> None:
        self._values[write.item].append(write.value)
        if self._stage.feed and self._stage.feed.logical:
            self.unseen.add(write)

    def answer(self, step: str, read: Read) -> Any:
        """From what the real statements have returned, at the start and at each commit."""
        if step == operations.SELECT_VERSION:
            return self._visible(read.item)
        version = self._visible(read.item)
        if read.source == REPLICA:
            version -= self._picks.pick(version - self._on_the_replica[read.item] + 1)
            self._on_the_replica[read.item] = version
        return self._values[read.item][version - FIRST_VERSION]

    def is_locked(self, writes: Sequence[Write], item: int) -> bool:
        return any((write.holds_lock or write in self.unseen) and write.item == item for write in writes)

    def _visible(self, item: int) -> int:
        return len(self._values[item]) - sum(write.item == item for write in self.unseen)


def note_unexplored(sql: str, habits: Habits) -> None:
    if unexplored := _UNEXPLORED.search(sql):
        habits.limits.add(f"it depends on {unexplored[0].rstrip('( ')} in SQL")


def reads_the_products(sql: str) -> bool:
    return sql not in operations.STEPS and bool(re.search(rf"\b{tables.FEED_TABLE}\b", sql))
