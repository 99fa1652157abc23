"""Carries out a schedule's calls on the real servers, and collects what they set off: events, messages, WATCH."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from harness.feed import Event
from harness.model.kinds import WRITE
from harness.races.clients import Caller
from harness.races.clock import EPOCH_US, Clock
from harness.races.database import COMMITS, Database, reads_the_products
from harness.races.habits import Habits
from harness.races.keyspace import Keyspace
from harness.races.picks import Picks
from harness.races.stage import Stage
from harness.seam import operations
from harness.seam.node import Job
from harness.seam.operations import Read, Write
from harness.seam.origin import Origin
from harness.seam.wire import Command

_A_READING = re.compile(f"{EPOCH_US // 10**9}|{EPOCH_US // 10**9 - 1}")


class Traffic:
    def __init__(self, stage: Stage, habits: Habits, clock: Clock, picks: Picks) -> None:
        self.keyspace, self.database = Keyspace(stage, habits, clock, picks), Database(stage, habits, picks)
        self.events: list[Event] = []  # that wait to be delivered
        self.changes = 0  # it rises whenever a server's answer to anyone may have changed
        self.queries = 0
        self.sent: list[str] = []  # all that the strategy has told the servers, if it reads the clock
        self._stage, self._habits = stage, habits

    def state(self, may_lapse: bool) -> Hashable:
        events = tuple(event.write_id for event in self.events)
        return self.keyspace.state(may_lapse), self.database.state(), events, self.keyspace.clients.state()

    async def to_redis(self, caller: Caller, commands: Sequence[Command], read_clock: Callable[[], int]) -> list[Any]:
        self._note_sent(commands)
        before = self.keyspace.contents
        try:
            return await self.keyspace.send(caller, commands, read_clock)
        finally:
            self.changes += before != self.keyspace.contents

    async def remove(self, keys: Sequence[bytes]) -> None:
        await self.to_redis(Caller(), [("DEL", *keys)], int)

    async def to_postgres(self, actor: str, step: str, run: Job, arguments: Sequence[Any], reason: Origin) -> Any:
        values = [each for each in arguments if not callable(each)]
        self._note_sent(values)
        self.queries += 1
        if reads_the_products(step) and (self.database.unseen or self._stage.connections.replica):
            self._habits.limits.add("its own SQL on the products would not see the feed or the replica lag")
        changed = self.database.note(actor, step, values)
        self.changes += changed
        if isinstance(reason, Read) and step in operations.STEPS:
            return self.database.answer(step, reason)
        result = await self.database.run(step, lambda: run(*arguments), reason)
        committed = reason if isinstance(reason, Write) and step in COMMITS and reason.has_committed else None
        if committed:
            self.database.committed(committed)
        is_in_a_transaction = isinstance(reason, Write) and reason.holds_lock
        if self._stage.events and changed and not is_in_a_transaction and step != operations.ROLLBACK:
            self.events += await self._stage.events.after_change(self._expected(committed))
        return result

    def reveal(self, write: Write) -> None:
        self.database.unseen.discard(write)
        self.changes += 1

    def _expected(self, write: Write | None) -> int | None:
        feed = self._stage.feed
        return write.write_id if write and feed and (feed.sees_external_writes or write.kind == WRITE) else None

    def _note_sent(self, words: Sequence[Any]) -> None:
        if self._habits.reads_clock and not self._habits.shares_time:
            self.sent.append(repr(words))
            if _A_READING.search(self.sent[-1]):
                self._habits.learn("shares_time")
