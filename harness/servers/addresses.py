"""Server URLs, and keeping their passwords out of everything that is shown or stored."""

import json
import os
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs, quote, unquote, unquote_plus, urlsplit

from harness.base.errors import BadInput

_SCHEMES = {"postgres": ("postgres", "postgresql"), "redis": ("redis", "rediss", "unix")}
# Clients disagree on where a password with one of these ends, and then print the rest as a host, a port or an option.
_AMBIGUOUS = re.compile(r"[#\x00-\x20]|%(?![0-9A-Fa-f]{2})|%00|@.*@|://.*[/?].*@")
_QUERY_PASSWORD = re.compile(r"[?&](?:ssl_?)?password=([^&]*)")
_REDIS_OPTION = re.compile(r"(db|username|password|protocol|client_name|health_check_interval|(ssl|socket|retry)_\w+)=")
_passwords: set[str] = set()


@dataclass(frozen=True, repr=False)
class Addresses:
    postgres: str
    redis: str
    replica: str = ""
    private: str = ""  # "redis" if that server holds nothing but the run's keys
    borrowed: str = ""  # "postgres" if that server is the user's own, and outlives the command

    def __post_init__(self) -> None:
        check_url("postgres", self.postgres)
        check_url("redis", self.redis)

    def keys_of_run(self, name: str) -> str:
        """A pattern for a run's keys. A strategy may put text before a key, or on a private server use any name."""
        return "*" if self.private else f"*{name}*"

    def environment(self) -> dict[str, str]:
        """For a child: its arguments are public, and its environment is not."""
        return {f"STALEBENCH_{name.upper()}": url for name, url in vars(self).items()}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(*(os.environ.get(f"STALEBENCH_{name}", "") for name in ("POSTGRES", "REDIS", "REPLICA", "PRIVATE")))


def ignore_client_variables() -> None:
    """PGHOST, PGOPTIONS and the like would change what clients and server programs connect to."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]


def check_url(server: str, url: str) -> None:
    """Refuse a malformed URL without repeating any of it, and remember its password for `redact`."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    schemes = tuple(f"{scheme}://" for scheme in _SCHEMES[server])
    if not parts or not url.startswith(schemes) or _AMBIGUOUS.search(url):
        raise BadInput(
            f"--{server} is not a URL like {schemes[0]}user:password@host:port/database; "
            "percent-encode any @ / ? # % & [ ] or space in the user, the password and the options"
        )
    if not (parts.hostname or parse_qs(parts.query).keys() & {"host", "hostaddr"} or parts.scheme == "unix"):
        raise BadInput(f"--{server} names no host")
    if server == "postgres":
        from harness.servers.postgres_url import options_of  # libpq takes a while to load

        options_of(url)
    elif not all(map(_REDIS_OPTION.match, parts.query.partition("password=")[2].split("&")[1:])):
        raise BadInput("--redis has an unknown option after its password; percent-encode any & in the password")
    # redis-cli reads a lone name before the @ as a password.
    lone = parts.username if server == "redis" and parts.password is None else None
    keep_secret(*filter(None, (parts.password, lone, *_QUERY_PASSWORD.findall(url))))


def keep_secret(*secrets: str) -> None:
    """From now on, `redact` hides them, however they are escaped."""
    for secret in filter(str.strip, secrets):
        for plain in (secret, unquote(secret), unquote_plus(secret)):
            escaped = repr(plain)[1:-1], repr(plain.encode(errors="replace"))[2:-1], json.dumps(plain)[1:-1]
            _passwords.update((plain, quote(plain, safe="", errors="replace"), *escaped))


def redact(text: str) -> str:
    for password in sorted(_passwords, key=len, reverse=True):
        text = text.replace(password, "***")
    return text
