"""A trigger and LISTEN/NOTIFY. PostgreSQL keeps nothing for a listener that is away."""

import asyncio
from collections.abc import Callable

import asyncpg

from harness.feed import COLUMNS, TABLE, Emit, Feed

TRIGGER = f"""
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify(TG_TABLE_SCHEMA, concat_ws(' ', {", ".join(f"NEW.{name}" for name in COLUMNS)}));
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE ON {TABLE} FOR EACH ROW EXECUTE FUNCTION announce();
"""


class NotifyFeed(Feed):
    async def install(self, connection: asyncpg.Connection) -> None:
        await connection.execute(TRIGGER)

    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        def on_notification(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            emit(*map(int, payload.split()), None)

        connection, lost = await self.source.connect(), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(self.source.schema, on_notification)
            connected()
            await lost.wait()
            raise ConnectionError("the listener's connection was lost")
        finally:
            connection.terminate()
