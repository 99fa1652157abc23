"""Drops a run's replication slots when the run has gone, however it went.

The warden is a statement that PostgreSQL goes on executing after its client has left. So it needs no process of ours
to survive, and it also covers Debezium and a user's feed, which cannot work with a temporary slot.
"""

import asyncpg

from harness.servers.postgres_removal import WARDEN
from harness.servers.postgres_session import LOST_CONNECTION, connect

# It commits in every round, or its snapshot would hold back VACUUM in the whole database. After its first word it
# says nothing, since a backend ends when it finds that nobody listens.
_WATCH = """
DO $$ BEGIN  -- stalebench: drops the replication slots of {name} when that run has gone
    SET client_connection_check_interval = 0;
    SET client_min_messages = error;
    RAISE INFO 'watching';
    WHILE EXISTS (
        SELECT FROM pg_stat_activity WHERE starts_with(application_name, '{name}') AND pid <> pg_backend_pid()
    ) LOOP
        PERFORM pg_sleep(0.1);
        COMMIT;
    END LOOP;
    WHILE EXISTS (SELECT {slots}) LOOP
        BEGIN
            PERFORM pg_terminate_backend(active_pid) {slots};
            PERFORM pg_drop_replication_slot(slot_name) {slots};
        EXCEPTION WHEN object_in_use OR undefined_object THEN
            PERFORM pg_sleep(0.1);
        END;
        COMMIT;
    END LOOP;
END $$
"""


async def post(url: str, name: str) -> None:
    """From now on the run must always have a connection whose name starts with its own."""
    connection = await connect(url, "pg_catalog", name + WARDEN)
    slots = f"FROM pg_replication_slots WHERE starts_with(slot_name, '{name}')"
    watching = False

    def leave(_connection: object, notice: asyncpg.PostgresLogMessage) -> None:
        nonlocal watching
        if notice.message == "watching":
            watching = True
            connection.terminate()

    connection.add_log_listener(leave)
    try:
        await connection.execute(_WATCH.format(name=name, slots=slots))
    except LOST_CONNECTION:
        if not watching:
            raise
    finally:
        connection.terminate()
