"""A trigger and LISTEN/NOTIFY. PostgreSQL keeps nothing for a listener that is away."""

import asyncio
from collections.abc import Callable

import asyncpg

from harness.feed import Emit, Feed

TRIGGER = """
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify(TG_TABLE_SCHEMA, concat_ws(' ', NEW.id, NEW.version, NEW.category_version, NEW.write_id));
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE ON products FOR EACH ROW EXECUTE FUNCTION announce();
"""


class NotifyFeed(Feed):
    async def install(self, connection: asyncpg.Connection) -> None:
        await connection.execute(TRIGGER)

    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        def on_notification(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            product, version, category_version, write_id = map(int, payload.split())
            emit(product, version, category_version, write_id, None)

        connection, lost = await self.source.connect(), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(self.source.schema, on_notification)
            connected()
            await lost.wait()
            raise ConnectionError("the listener's connection was lost")
        finally:
            connection.terminate()
