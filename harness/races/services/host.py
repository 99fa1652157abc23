"""A process that serves one node of a strategy over HTTP, or sets its tables up. See `strategies.py`."""

import ast
import asyncio
import json
import os
import pickle
import secrets
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import uvloop
from redis.exceptions import ConnectionError

from harness.catalog.specs import Spec
from harness.model.layout import Layout
from harness.seam.node import Connections, Node
from harness.seam.operations import Read, Write
from harness.servers import postgres
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

_CONNECTIONS = 2
# The explorer writes only the truth's column, and stores a value again when it has used up its rows.
_AS_A_TRUTH_TABLE = """
ALTER TABLE ledger DROP CONSTRAINT ledger_pkey;
CREATE FUNCTION raise_version() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    NEW.version = OLD.version + 1;
    RETURN NEW;
END $$;
CREATE TRIGGER raise_version BEFORE UPDATE ON products FOR EACH ROW
    WHEN (NEW.write_id <> OLD.write_id AND NEW.version = OLD.version) EXECUTE FUNCTION raise_version();
"""


class HostedNode(Node):
    failure: BaseException | None = None  # of background work; the next request reports it

    def background_failed(self, error: BaseException) -> None:
        if not isinstance(error, ConnectionError):  # which is what the explorer injects
            self.failure = error

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A read is `GET /product`, and a write `PUT /product/id`. A cookie carries the user and their session."""
        while request_line := (await reader.readline()).decode():
            user, session = secrets.randbelow(2**30), {}
            while header := (await reader.readline()).decode().strip():
                if header.startswith("Cookie: user="):
                    user, session = ast.literal_eval(unquote(header.partition("=")[2]))
            status, body = await self._perform([*map(int, request_line.split()[1][1:].split("/"))], user, session)
            head = f"HTTP/1.1 {status} -\r\nSet-Cookie: user={quote(repr((user, session)))}\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        writer.close()

    async def _perform(self, numbers: list[int], user: int, session: dict[str, Any]) -> tuple[int, str]:
        product, *new = numbers
        operation = Write(self, product, new[0], user, session) if new else Read(self, product, user, session)
        await asyncio.create_task(operation.perform(self.now_ns()))
        error, self.failure = operation.error or self.failure, None
        return (500, json.dumps(f"{type(error).__name__}: {error}")) if error else (200, str(operation.recorded[2]))


async def main(command: str, spec: Spec, workload: Workload, name: str) -> None:
    addresses = Addresses(os.environ["DATABASE_URL"], os.environ["REDIS_URL"], private="redis")
    layout, connections = Layout(name, workload), Connections(addresses, name, _CONNECTIONS)
    if command == "setup":
        connection = await postgres.connect(addresses.postgres, name)
        await postgres.create_schema(connection, layout)
        await connection.execute(_AS_A_TRUTH_TABLE)
    await connections.open()
    node = HostedNode(spec, workload, layout, connections, seed=secrets.token_hex())
    with node.entered():
        await (node.strategy.setup() if command == "setup" else node.strategy.start())
    if command != "setup":
        await (await asyncio.start_server(node.serve, "127.0.0.1", int(os.environ["PORT"]))).serve_forever()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main(sys.argv[1], *pickle.loads(Path(sys.argv[2]).read_bytes())))
        os._exit(0)  # a library's threads would keep it alive
