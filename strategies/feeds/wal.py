"""Logical decoding with pgoutput, streamed over a replication connection. asyncpg has none, so this uses psycopg2."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import asyncpg
import psycopg2
from psycopg2.extras import LogicalReplicationConnection

from harness.feed import COLUMNS, TABLE, Emit, Event, Feed


class SlotFeed(Feed):
    """A permanent slot, made before load starts: only that kind resumes after a reconnect. The harness drops it."""

    logical = True

    async def install(self, connection: asyncpg.Connection) -> None:
        name = self.source.schema
        await connection.execute(f"CREATE PUBLICATION {name} FOR TABLE {TABLE}")
        await connection.execute("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", name)


class WalFeed(SlotFeed):
    emitted_lsn = handled_lsn = 0

    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        cursor = await asyncio.to_thread(self._open)
        socket = cursor.connection.fileno()
        loop.add_reader(socket, readable.set)
        try:
            connected()
            rows: list[tuple[int, ...]] = []
            while True:
                readable.clear()
                while message := cursor.read_message():
                    if message.payload[:1] == b"U":
                        rows.append(_updated_row(message.payload))
                    elif message.payload[:1] == b"C":  # its position is the end of the transaction
                        for row in rows:
                            emit(*row, message.data_start)
                            self.emitted_lsn = max(self.emitted_lsn, message.data_start)
                        rows.clear()
                        if self.handled_lsn >= self.emitted_lsn:  # or other tables' commits would pile up in the WAL
                            self.handled_lsn = max(self.handled_lsn, message.data_start)
                cursor.send_feedback(flush_lsn=self.handled_lsn)  # goes out with the next status message
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.5):
                        await readable.wait()
        finally:
            loop.remove_reader(socket)
            cursor.connection.close()

    def acknowledge(self, events: Sequence[Event]) -> None:
        self.handled_lsn = max(self.handled_lsn, events[-1].position)

    def _open(self) -> Any:
        source = self.source
        connection = psycopg2.connect(source.url, connection_factory=LogicalReplicationConnection)
        cursor = connection.cursor()
        options = {"proto_version": "1", "publication_names": source.schema}
        cursor.start_replication(source.schema, start_lsn=self.handled_lsn, options=options, status_interval=1)
        return cursor


def _updated_row(message: bytes) -> tuple[int, ...]:
    columns = _text_columns(message, offset=8)  # after the type, the relation, 'N' and the number of columns
    return tuple(int(next(columns)) for _ in COLUMNS)


def _text_columns(message: bytes, offset: int) -> Iterator[bytes]:
    while True:
        _, length = struct.unpack_from(">ci", message, offset)
        offset += 5 + length
        yield message[offset - length : offset]
