"""What a PostgreSQL URL means. libpq reads it, so that all of a run's clients understand it alike."""

import ssl
from collections.abc import Mapping
from functools import cache
from urllib.parse import quote, urlencode

import psycopg2
from psycopg2.extensions import parse_dsn

from harness.base.errors import BadInput

Options = Mapping[str, str]

# For each session of a run. A run has its own timeout, and the server's would end idle connections or the filling.
# The keepalives let the server notice within a minute that a run's machine has gone.
SESSION_SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "wal_sender_timeout": "60s",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}

# Options that asyncpg has no way to obey, with the values that ask nothing of it.
_UNSUPPORTED = {
    "gssencmode": ("disable", "prefer"),
    "requirepeer": (),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "replication": ("0", "false", "off", "no"),
    "service": (),
    "min_protocol_version": ("3.0",),
    "scram_client_key": (),
    "oauth_issuer": (),
}
_NUMBERS = ("connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count")
_CHOICES = {"channel_binding": ("disable", "prefer", "require")}


@cache
def options_of(url: str) -> Options:
    """All that the URL says, under libpq's names. No message repeats a value, which may be part of a password."""
    try:
        options = {name: value for name, value in parse_dsn(url).items() if value}
    except (psycopg2.Error, ValueError) as error:
        unknown = str(error).partition("invalid URI query parameter: ")[2].strip()
        named = f": {unknown}" if unknown and "password=" not in url else "; percent-encode any & or = in a value"
        raise BadInput(f"--postgres has an option that libpq does not accept{named}") from None
    for name, harmless in _UNSUPPORTED.items():
        if name in options and options[name] not in harmless:
            raise BadInput(f"--postgres: stalebench's driver cannot obey {name}, and will not ignore it")
    for name in (*_NUMBERS, "tcp_user_timeout"):
        if not options.get(name, "0").isdecimal():
            raise BadInput(f"--postgres: {name} must be a whole number")
    for name, choices in _CHOICES.items():
        if options.get(name, choices[0]) not in choices:
            raise BadInput(f"--postgres: {name} must be one of {', '.join(choices)}")
    if options.get("sslrootcert") == "system":
        # The OpenSSL inside psycopg2's wheel does not know where this system keeps its authorities.
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
        if options.setdefault("sslmode", "verify-full") != "verify-full" or not options["sslrootcert"]:
            raise BadInput("--postgres: sslrootcert=system needs sslmode=verify-full and a CA file in SSL_CERT_FILE")
    return options


def for_feed(url: str, application: str) -> dict[str, str]:
    """The options for a feed's own client, whose session needs the same settings as the harness's."""
    options = options_of(url)
    settings = " ".join(f"-c {name}={value}" for name, value in SESSION_SETTINGS.items())
    return {**options, "application_name": application, "options": f"{options.get('options', '')} {settings}".strip()}


def as_url(options: Options) -> str:
    rest = dict(options)
    user, password, database = (quote(rest.pop(name, ""), safe="") for name in ("user", "password", "dbname"))
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    place = ""
    if "host" in rest and not set(rest["host"] + rest.get("port", "")) & set("/:,"):  # one name or IPv4 address
        place = f"{rest.pop('host')}:{rest.pop('port', 5432)}"
    return f"postgresql://{login}{place}/{database}?{urlencode(rest, quote_via=quote)}"
