"""Opening a session on PostgreSQL that is the run's alone."""

import asyncio
import socket
import time
from urllib.parse import urlencode

import asyncpg

from harness.base.errors import Failure
from harness.servers.postgres_tls import pinned_context
from harness.servers.postgres_url import SESSION_SETTINGS, Options, options_of

LOST_CONNECTION = (OSError, asyncpg.InterfaceError, asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError)

_POOLER = (
    "PostgreSQL: this address is a connection pooler or a proxy, such as PgBouncer, and a run needs sessions of its "
    "own. Fix: name the server's direct host and port"
)
# asyncpg sends any other option to the server, as a setting.
_FOR_ASYNCPG = {
    "user", "password", "passfile", "dbname", "options", "target_session_attrs", "krbsrvname", "gsslib", "sslmode",
    "sslnegotiation", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "ssl_min_protocol_version",
    "ssl_max_protocol_version",
}  # fmt: skip
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


async def connect(url: str, schema: str, application: str | None = None) -> asyncpg.Connection:
    options = options_of(url)
    settings = {"search_path": schema, "application_name": application or schema, **SESSION_SETTINGS}
    settings["default_transaction_isolation"] = "read committed"
    try:
        connection = await asyncpg.connect(
            "postgresql://?" + urlencode({name: options[name] for name in options.keys() & _FOR_ASYNCPG}),
            host=(options.get("hostaddr") or options["host"]).split(","),
            port=[int(port or 5432) for port in options.get("port", "").split(",")],
            ssl=pinned_context(url),
            timeout=int(options.get("connect_timeout", 10)) or None,
            server_settings=settings,
        )
    except asyncpg.ProtocolViolationError as error:
        if "unsupported startup parameter" in str(error):
            raise Failure(_POOLER) from None
        raise
    except asyncpg.UndefinedObjectError as error:
        if "idle_session_timeout" in str(error):
            raise Failure("PostgreSQL: stalebench needs version 14 or later") from None
        raise
    try:
        _keep_alive(connection, options)
        await _make_own(connection, schema)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def connect_when_back(url: str, schema: str, application: str, seconds: float) -> asyncpg.Connection:
    """For a server that may be restarting."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return await connect(url, schema, application)
        except LOST_CONNECTION:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.2)


async def _make_own(connection: asyncpg.Connection, schema: str) -> None:
    """A pooler makes up the backend's id and may drop the search path. Its sessions are also other people's, so this
    statement is not a prepared one, and changes nothing there."""
    # Servers before 17 would refuse this timeout among the settings of the handshake.
    change = "set_config('transaction_timeout', '0', false)" if connection.get_server_version().major >= 17 else ""
    own = f"pg_backend_pid() = {connection.get_server_pid()} AND current_setting('search_path') = '{schema}'"
    if await connection.execute(f"SELECT {change} WHERE {own}") == "SELECT 0":
        raise Failure(_POOLER)


def _keep_alive(connection: asyncpg.Connection, options: Options) -> None:
    link = connection._transport.get_extra_info("socket")
    if link.family == socket.AF_UNIX or not int(options.get("keepalives", 1)):
        return
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, constant in _TCP_OPTIONS.items():
        if (value := int(options.get(name, 0))) and hasattr(socket, constant):
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, constant), value)
