"""Server URLs, and keeping their passwords out of everything that is shown or stored."""

import os
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs, unquote, urlsplit

from harness.errors import BadInput

_SCHEMES = {"postgres": ("postgres", "postgresql"), "redis": ("redis", "rediss", "unix")}
_passwords: set[str] = set()


@dataclass(frozen=True, repr=False)
class Addresses:
    postgres: str
    redis: str
    replica: str = ""
    private: str = ""  # "redis" if that server holds nothing but the run's keys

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
    """Refuse a malformed URL without repeating it, and remember its password for `redact`."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    if not parts or parts.scheme not in _SCHEMES[server] or "@" in parts.path + parts.fragment:
        raise BadInput(
            f"--{server} is not a URL like {_SCHEMES[server][0]}://user:password@host:port/database; "
            "percent-encode any / ? # [ ] in the password"
        )
    query = parse_qs(parts.query)
    if not (parts.hostname or "host" in query or parts.scheme == "unix"):
        raise BadInput(f"--{server} names no host")
    for password in (parts.password, *query.get("password", ()), *query.get("sslpassword", ())):
        if password:
            _passwords.update((password, unquote(password)))


def redact(text: str) -> str:
    for password in sorted(_passwords, key=len, reverse=True):
        text = text.replace(password, "***")
    return text
