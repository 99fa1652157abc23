"""Debezium's embedded engine, in a process of its own. It prints changes, and waits until each batch is handled."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

import asyncpg

from harness.feed import COLUMNS, TABLE, Emit, Event
from strategies.feeds.wal import SlotFeed

MARK = "changes "
STREAMING = "SELECT active FROM pg_replication_slots WHERE slot_name = $1"
# libpq's options under the names of Debezium and its JDBC driver, and those that the driver would silently ignore.
PASSED_ON = {
    **{name: f"database.{name}" for name in ("user", "password", "sslcert", "sslkey", "sslpassword", "sslrootcert")},
    "application_name": "driver.ApplicationName",
    "options": "driver.options",
    "channel_binding": "driver.channelBinding",
    "connect_timeout": "driver.connectTimeout",
    "sslnegotiation": "driver.sslNegotiation",
}
UNSUPPORTED = {"require_auth", "sslcrl", "sslcrldir", "ssl_min_protocol_version", "hostaddr"}


def missing() -> str | None:
    if find_spec("pydbzengine") is None:
        return "needs the debezium extra: make install EXTRAS=debezium, or pip install '.[debezium]'"
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        return "needs Java 17 or later: install it, and put it on the PATH or set JAVA_HOME"
    return None


class DebeziumFeed(SlotFeed):
    explorable = False
    connections = 4

    def __init__(self, lag: timedelta, poll: timedelta) -> None:
        super().__init__(lag)
        self.poll, self.quiet = poll, self.quiet + 2 * poll
        self.engine: Any = None

    async def install(self, connection: asyncpg.Connection) -> None:
        if refused := ", ".join(sorted(UNSUPPORTED & self.source.options.keys())):
            raise ValueError(f"Debezium's driver cannot obey {refused} in --postgres")
        await super().install(connection)

    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        pipe = asyncio.subprocess.PIPE
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # the engine logs into its current folder
        self.engine = engine = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            __name__,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            cwd=scratch.name,
            limit=2**24,
        )
        assert engine.stdin and engine.stdout
        watching, last_error = asyncio.create_task(self._await_streaming(connected)), ""
        watching.add_done_callback(lambda _: scratch.cleanup())
        try:
            engine.stdin.write(json.dumps(self._properties()).encode() + b"\n")  # it has the password
            async for raw in engine.stdout:
                if (line := raw.decode(errors="replace")).startswith(MARK):
                    rows = json.loads(line.removeprefix(MARK))
                    for place, row in enumerate(rows, 1):
                        emit(*row, engine if place == len(rows) else None)
                    if self.lag:  # the hop that `lag` stands for has taken the batch over
                        engine.stdin.write(b"\n")
                elif "Exception" in line or "Error" in line:
                    last_error = line.strip()
            raise ConnectionError(f"Debezium stopped: {last_error}")
        finally:
            watching.cancel()
            if engine.returncode is None:
                engine.kill()

    def acknowledge(self, events: Sequence[Event]) -> None:
        if not self.lag and any(event.position is self.engine for event in events) and self.engine.returncode is None:
            self.engine.stdin.write(b"\n")

    async def _await_streaming(self, connected: Callable[[], None]) -> None:
        connection = await self.source.connect()
        try:
            while not await connection.fetchval(STREAMING, self.source.schema):
                await asyncio.sleep(0.05)
        finally:
            connection.terminate()
        connected()

    def _properties(self) -> dict[str, Any]:
        dsn, name = self.source.options, self.source.schema
        sslmode = dsn.get("sslmode", "prefer")
        if sslmode == "require" and "sslrootcert" in dsn:  # libpq then verifies the certificate, and JDBC would not
            sslmode = "verify-ca"
        return {
            "name": name,
            "topic.prefix": name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": dsn["host"],
            "database.port": dsn.get("port", 5432),
            "database.dbname": dsn.get("dbname") or dsn.get("user"),
            "database.sslmode": sslmode,
            **{PASSED_ON[key]: value for key, value in dsn.items() if key in PASSED_ON},
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "publication.autocreate.mode": "disabled",
            "table.include.list": f"{name}.{TABLE}",
            "column.exclude.list": f"{name}.{TABLE}.body",
            "snapshot.mode": "no_data",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",  # the slot remembers
            "offset.flush.interval.ms": 1000,
            "lsn.flush.mode": "connector_and_driver",  # or the slot would stand still while only other tables change
            "heartbeat.interval.ms": 1000,
            "poll.interval.ms": self.poll // timedelta(milliseconds=1),
            "errors.max.retries": 0,
            "converter.schemas.enable": "false",
        }


def run_engine() -> None:
    from pydbzengine import BasePythonChangeHandler, DebeziumJsonEngine

    class Handler(BasePythonChangeHandler):
        def handleJsonBatch(self, records: Any) -> None:
            after = [json.loads(str(record.value())).get("after") for record in records]
            rows = [[row[name] for name in COLUMNS] for row in after if row]
            if rows:
                print(f"\n{MARK}{json.dumps(rows)}", flush=True)
                if not sys.stdin.readline():
                    os._exit(0)

    DebeziumJsonEngine(json.loads(sys.stdin.readline()), Handler(), ["-XX:TieredStopAtLevel=1"]).run()


if __name__ == "__main__":
    run_engine()
    os._exit(1)
