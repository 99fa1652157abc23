"""The Query and Change that a strategy is handed. Load runs, probes and races all perform and record them here."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

import asyncpg

from harness.catalog.modules import Modules, running
from harness.model import tables, values
from harness.model.kinds import EXTERNAL_WRITE, NONE, READ, WRITE
from harness.results.records import (
    DAMAGED,
    ERROR,
    FAULT,
    NOT_SEEN,
    OK,
    PRIMARY,
    READER,
    REPLICA,
    WRITER,
    pack_operation,
)
from harness.seam.node import Injected, Node
from harness.seam.origin import Origin, origin
from harness.servers import postgres
from harness.strategy import Change, Query, RolledBack, Sql

STEPS = SELECT_VALUE, SELECT_VERSION, UPDATE_AND_COMMIT, UPDATE, COMMIT, ROLLBACK = (
    "SELECT", "SELECT version", "UPDATE, COMMIT", "BEGIN, UPDATE", "COMMIT", "ROLLBACK",
)  # fmt: skip
_NOTHING = (NONE, NONE, NONE)


class InjectedRollback(RolledBack, Injected):
    pass


class Site(Protocol):
    """What any operation needs of its node."""

    @property
    def number(self) -> int: ...
    @property
    def modules(self) -> Modules | None: ...
    @property
    def now_ns(self) -> Callable[[], int]: ...
    def is_injected(self, error: BaseException) -> bool: ...


class Operation(Origin):
    node: Site
    kind: int
    item: int
    outcome = OK
    error: BaseException | None = None
    start_ns = commit_ns = end_ns = NONE
    recorded = _NOTHING  # the versions that it observed or committed, and the write that made them
    found_in, redis_key = NOT_SEEN, 0

    async def perform(self, start_ns: int) -> None:
        """It does not raise, not even if it is cancelled: the outcome and the error say what happened."""
        node, self.start_ns = self.node, start_ns
        origin.set(self)
        running.set(node.modules)
        try:
            result = await self._begin()
            self.end_ns = node.now_ns()
            self._accept(result)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.end_ns, self.error = node.now_ns(), error
            self.outcome = FAULT if node.is_injected(error) else ERROR
        self.over, self.exchanges = True, None  # a task that it left behind may go on calling for ever

    def record(self, due_ns: int = NONE, lag_ns: int = NONE, end_ns: int = NONE) -> bytes:
        """Its row in the history. A write ends no earlier than its commit was confirmed."""
        version, other_version, write_id = self.recorded
        if self.end_ns > end_ns:
            end_ns = self.end_ns if self.end_ns > self.commit_ns else self.commit_ns
        return pack_operation(
            self.kind, self.outcome, self.source, self.node.number, self.user, self.item, version, other_version,
            write_id, due_ns, self.start_ns, self.commit_ns, end_ns, lag_ns, self.found_in, self.redis_key,
        )  # fmt: skip

    def cut_off(self, outcome: int) -> None:
        """It timed out, or its node died. Then whatever it went on to return reached nobody."""
        self.outcome = outcome

    def _begin(self) -> Awaitable[Any]:
        raise NotImplementedError

    def _accept(self, result: Any) -> None:
        raise NotImplementedError


class Read(Query, Operation):
    node: Node
    actor = READER

    def __init__(self, node: Node, item: int, user: int, session: dict[str, Any], kind: int = READ) -> None:
        self.node, self.item, self.user, self.session, self.kind = node, item, user, session, kind
        self.key = node.layout.key(item)

    @property
    def group(self) -> str:
        return self.node.layout.group_key(self.item)

    async def load(self, *, primary: bool = False) -> bytes:
        self.source = PRIMARY if primary or not self.node.replica else REPLICA
        return await self.node.call_db(SELECT_VALUE, self._load)

    async def version(self) -> int:
        statement = tables.version(self.node.layout.subject(self.item)[0])
        return await self.node.call_db(SELECT_VERSION, self.node.primary.run, "fetchval", *statement)

    async def _load(self) -> bytes:
        node, layout = self.node, self.node.layout
        pool = node.replica if node.replica and self.source == REPLICA else node.primary
        self.loaded_ns = node.now_ns()
        version, value = tables.loaded(layout, self.item, await pool.run("fetchrow", *tables.load(layout, self.item)))
        node.loaded(self.item, version, self)
        return value

    def _begin(self) -> Awaitable[Any]:
        return self.node.strategy.read(self)

    def _accept(self, result: Any) -> None:
        if not isinstance(result, bytes):
            raise TypeError(f"read() must return bytes, and returned {type(result).__name__}")
        stamp = values.decode(result)
        if stamp and stamp[0] == self.item:
            self.recorded = stamp[1], NONE, stamp[2]
        else:
            self.outcome = DAMAGED

    @property
    def version_returned(self) -> int | None:
        """None unless it returned an intact value of its key."""
        return None if self.recorded is _NOTHING else self.recorded[0]

    def cut_off(self, outcome: int) -> None:
        self.outcome, self.recorded = outcome, _NOTHING


class Write(Change, Operation):
    node: Node
    actor = WRITER
    in_doubt: int | None = None  # the backend that was sent the commit and has not answered
    holds_lock = False

    def __init__(
        self, node: Node, product: int, write_id: int, user: int, session: dict[str, Any], kind: int = WRITE
    ) -> None:
        self.node, self.item, self.user, self.session, self.kind = node, product, user, session, kind
        self.write_id, self.recorded = write_id, (NONE, NONE, write_id)
        self.keys, self.groups = node.layout.outdated(product)
        self.key = self.keys[0]
        self.versions = NONE, NONE  # one for each group

    @property
    def row(self) -> tuple[int, ...]:
        return self.item, *self.versions, self.write_id

    @property
    def has_committed(self) -> bool:
        return self.commit_ns != NONE

    async def commit(self) -> bytes:
        if self.node.rolls_back():
            async with self._transaction(doomed=True):
                pass
        await self.node.call_db(UPDATE_AND_COMMIT, self._update_and_commit)
        return self.value

    def transaction(self) -> AbstractAsyncContextManager[Sql]:
        return self._transaction(self.node.rolls_back())

    def _begin(self) -> Awaitable[Any]:
        return self.commit() if self.kind == EXTERNAL_WRITE else self.node.strategy.write(self)

    def _accept(self, result: Any) -> None:
        if not self.has_committed:
            raise RuntimeError("write() returned without committing")

    async def _update_and_commit(self) -> None:
        pool = self.node.primary
        connection = await pool.acquire()
        try:
            self._may_commit(connection)
            await self._update(connection)
        except BaseException as error:
            pool.release_after(error, connection)
            self._raise_if_aborted(error)
            raise
        self.note_commit()
        pool.release(connection)

    @asynccontextmanager
    async def _transaction(self, doomed: bool) -> AsyncIterator[Sql]:
        node, held = self.node, []

        async def begin() -> None:
            held.append(await node.primary.acquire())
            await held[0].execute("BEGIN")
            await self._update(held[0])
            self.holds_lock = True

        async def end(statement: str) -> None:
            if statement == COMMIT:
                self._may_commit(held[0])
            status = await held[0].execute(statement)
            self.holds_lock = False
            node.primary.release(held.pop())
            if status == COMMIT:
                self.note_commit()
            elif statement == COMMIT:
                self.in_doubt = None
                raise RolledBack("a statement failed inside the transaction, so COMMIT rolled it back")

        try:
            await node.call_db(UPDATE, begin)
            try:
                yield _Transaction(node, held[0])
                if doomed:
                    raise InjectedRollback("injected: the transaction was rolled back")
            except Exception:
                await node.call_db(ROLLBACK, end, ROLLBACK)
                raise
            await node.call_db(COMMIT, end, COMMIT)
        except asyncpg.PostgresError as error:
            if held and postgres.aborted(error):  # the UPDATE or the COMMIT itself
                self.holds_lock = False
                node.primary.release_after(error, held.pop())
            self._raise_if_aborted(error)
            raise
        finally:
            if held:
                self.holds_lock = False
                node.primary.discard(held.pop())

    async def _update(self, connection: asyncpg.Connection) -> None:
        row = await connection.fetchrow(*tables.update(self.node.layout, self.item, self.write_id))
        self.note_update(*tables.updated(self.item, self.write_id, row))

    def note_update(self, versions: tuple[int, int], value: bytes) -> None:
        self.versions, self.value = versions, value
        for group, version in zip(self.groups, self.versions, strict=False):
            group.version = version

    def _may_commit(self, connection: asyncpg.Connection) -> None:
        # The history has one row for a write, and that row must tell the truth.
        if self.over or self.in_doubt or self.has_committed:
            raise RuntimeError("a change commits once, before write() returns")
        self.in_doubt = connection.get_server_pid()

    def _raise_if_aborted(self, error: BaseException) -> None:
        if postgres.aborted(error):
            self.in_doubt = None  # so the strategy may try again
            raise RolledBack(f"{type(error).__name__}: {error}") from error

    def note_commit(self) -> None:
        self.commit_ns, self.in_doubt = self.node.now_ns(), None
        self.recorded = *tables.raised(self.node.layout, self.versions), self.write_id


class _Transaction:
    def __init__(self, node: Node, connection: asyncpg.Connection) -> None:
        self._node, self._connection = node, connection

    async def execute(self, sql: str, *args: Any) -> str:
        return await self._node.call_db(sql, self._connection.execute, sql, *args)

    async def fetch(self, sql: str, *args: Any) -> list[Any]:
        return await self._node.call_db(sql, self._connection.fetch, sql, *args)
