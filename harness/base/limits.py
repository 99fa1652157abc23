"""Limits on open files and connections. A run that meets one describes the machine, and not the strategy."""

import contextlib
import os
import resource

_WANTED_FILES = (10_240, 65_536)  # macOS refuses the second
_SPARE_FILES = 8
_FEWER = "or lower nodes or db_connections, or use cache_client: multiplexed"
_OUT_OF_FILES = f"a process reached its limit on open files; raise `ulimit -n`, add workers, {_FEWER}"
_OUT_OF_CLIENTS = f"Redis reached its limit on clients; raise `ulimit -n` (on your own Redis, maxclients), {_FEWER}"
_OUT_OF_BACKENDS = "PostgreSQL reached its limit on connections; raise it, or lower nodes or db_connections"
_SIGNS = {
    "too many open files": _OUT_OF_FILES,
    "max number of clients": _OUT_OF_CLIENTS,
    "too many clients already": _OUT_OF_BACKENDS,
    "too many connections for": _OUT_OF_BACKENDS,
    "remaining connection slots": _OUT_OF_BACKENDS,
}


def allow_more_open_files() -> None:
    """Up to the hard limit. Servers and workers inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < allowed:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def named_in(error: str) -> str | None:
    """The limit that an error's text speaks of, with its remedy."""
    return next((message for sign, message in _SIGNS.items() if sign in error.lower()), None)


def out_of_files() -> str | None:
    """Asked of the system, since a strategy may swallow the error of a connection that it could not open."""
    try:
        lowest_free = os.open(os.devnull, os.O_RDONLY)
    except OSError as error:
        return named_in(str(error))
    os.close(lowest_free)
    return _OUT_OF_FILES if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - lowest_free < _SPARE_FILES else None
