"""The Query and Change that a strategy is handed, and the feed deliveries. Each remembers what really happened."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import asyncpg

from harness import values
from harness.feed import Event
from harness.layout import Layout, subject_of
from harness.records import CONSUMER, NONE, PRIMARY, READER, REPLICA, WRITER
from harness.seam.node import Cause, Injected, Node
from harness.servers import postgres
from harness.strategy import Change, Query, RolledBack, Sql

STEPS = LOAD, VERSION, UPDATE_AND_COMMIT, UPDATE, COMMIT, ROLLBACK = (
    "SELECT", "SELECT version", "UPDATE, COMMIT", "BEGIN, UPDATE", "COMMIT", "ROLLBACK",
)  # fmt: skip


class InjectedRollback(RolledBack, Injected):
    pass


class Read(Query, Cause):
    actor = READER

    def __init__(self, node: Node, item: int, user: int, session: dict[str, Any]) -> None:
        self.node, self.item, self.user, self.session = node, item, user, session
        self.key = f"{node.layout.product_prefix}{item}" if item >= 0 else node.layout.key(item)

    @property
    def group(self) -> str:
        return self.key if self.item >= 0 else self.node.layout.group_key(self.item)

    async def load(self, *, primary: bool = False) -> bytes:
        self.source = PRIMARY if primary or not self.node.replica else REPLICA
        return await self.node.call_db(LOAD, self._load)

    async def version(self) -> int:
        sql = postgres.PRODUCT_VERSION if self.item >= 0 else postgres.CATEGORY_VERSION
        row_id = self.node.layout.subject(self.item)[0] // 2
        return await self.node.call_db(VERSION, self.node.primary.run, "fetchval", sql, row_id)

    async def _load(self) -> bytes:
        node, layout = self.node, self.node.layout
        pool = node.replica if node.replica and self.source == REPLICA else node.primary
        self.loaded_ns = node.now_ns()
        if self.item >= 0:
            version, write_id, body = await pool.run("fetchrow", postgres.LOAD_PRODUCT, self.item)
        else:
            category, page = layout.place(self.item)
            size = layout.page_size
            version, write_id, rows = await pool.run("fetchrow", postgres.LOAD_PAGE, category, size, page * size)
            body = values.padded((rows or "").encode(), layout.value_size - values.HEADER_SIZE, self.item)
        node.loaded(self.item, version, self)
        return values.encode(self.item, version, write_id, body)


class Write(Change, Cause):
    actor = WRITER
    commit_ns = NONE
    in_doubt: int | None = None  # the backend that was sent the commit and has not answered
    holds_lock = False
    over = False

    def __init__(self, node: Node, product: int, write_id: int, user: int, session: dict[str, Any]) -> None:
        self.node, self.product, self.write_id, self.user, self.session = node, product, write_id, user, session
        self.keys, self.groups = node.layout.outdated(product)
        self.key = self.keys[0]
        self.versions = NONE, NONE  # of the product and of its category

    @property
    def row(self) -> tuple[int, int, int, int]:
        return self.product, *self.versions, self.write_id

    async def commit(self) -> bytes:
        if self.node.rolls_back():
            async with self._transaction(doomed=True):
                pass
        await self.node.call_db(UPDATE_AND_COMMIT, self._update_and_commit)
        return self.value

    def transaction(self) -> AbstractAsyncContextManager[Sql]:
        return self._transaction(self.node.rolls_back())

    def check_committed(self) -> None:
        if self.commit_ns == NONE:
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
        self._committed()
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
                self._committed()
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
        layout = self.node.layout
        if layout.pages:
            category = self.product % layout.categories
            row = await connection.fetchrow(postgres.UPDATE_WITH_CATEGORY, self.product, self.write_id, category)
        else:
            row = await connection.fetchrow(postgres.UPDATE_PRODUCT, self.product, self.write_id)
        self.versions = row[0], row[1]
        for group, version in zip(self.groups, self.versions, strict=False):
            group.version = version
        self.value = values.encode(self.product, row[0], self.write_id, row[2])

    def _may_commit(self, connection: asyncpg.Connection) -> None:
        # The history has one row for a write, and that row must tell the truth.
        if self.over or self.in_doubt or self.commit_ns != NONE:
            raise RuntimeError("a change commits once, before write() returns")
        self.in_doubt = connection.get_server_pid()

    def _raise_if_aborted(self, error: BaseException) -> None:
        if postgres.aborted(error):
            self.in_doubt = None  # so the strategy may try again
            raise RolledBack(f"{type(error).__name__}: {error}") from error

    def _committed(self) -> None:
        self.commit_ns, self.in_doubt = self.node.now_ns(), None


class _Transaction:
    def __init__(self, node: Node, connection: asyncpg.Connection) -> None:
        self._node, self._connection = node, connection

    async def execute(self, sql: str, *args: Any) -> str:
        return await self._node.call_db(sql, self._connection.execute, sql, *args)

    async def fetch(self, sql: str, *args: Any) -> list[Any]:
        return await self._node.call_db(sql, self._connection.fetch, sql, *args)


class Delivery(Cause):
    actor = CONSUMER

    def __init__(self, events: Sequence[Event]) -> None:
        self._writes = {subject_of(group.key): event.write_id for event in events for group in event.groups}

    def write_for(self, subject: int) -> int:
        return self._writes.get(subject, NONE)


def event_for(
    layout: Layout, product: int, version: int, category_version: int, write_id: int, position: Any = None
) -> Event:
    return Event(*layout.outdated(product, version, category_version), write_id, position)


def stamp_of(value: object, item: int) -> values.Stamp | None:
    """What a read returned, or None if that is damaged or another key's."""
    if not isinstance(value, bytes):
        raise TypeError(f"read() must return bytes, and returned {type(value).__name__}")
    stamp = values.decode(value)
    return stamp if stamp and stamp[0] == item else None
