"""Which arguments of a command must be the run's own on a user's Redis, as that server describes its commands."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from redis import Redis

from harness.servers.talking import talking_to


class Places(NamedTuple):
    """Where a command's keys are. A negative `last` counts from the end."""

    first: int
    last: int
    step: int = 1


FREE = Places(1, 0)  # no argument matters
MOVABLE = Places(0, 0)  # only COMMAND GETKEYS can tell

_HARMLESS = "PING ECHO TIME INFO ROLE WAIT WAITAOF MULTI EXEC DISCARD WATCH UNWATCH COMMAND PUBSUB"
# Their keys say too little: these write to another database or server, or run code that we cannot wrap.
_NEVER = ("MOVE", "MIGRATE", "FCALL")


def ask_server(url: str) -> dict[str, Places]:
    """By name, or by NAME|SUBCOMMAND. A command without a rule is refused."""
    with talking_to("Redis"), Redis.from_url(url, protocol=2, socket_timeout=15, driver_info=None) as redis:
        redis.set_response_callback("COMMAND", lambda reply: reply)
        rules = dict(_rules(redis.execute_command("COMMAND")))
    rules |= dict.fromkeys(_HARMLESS.split(), FREE) | dict.fromkeys(("PUBLISH", "SPUBLISH"), Places(1, 1))
    return {name: rule for name, rule in rules.items() if name not in _NEVER}


def _rules(descriptions: list[Any]) -> Iterator[tuple[str, Places]]:
    for raw_name, _arity, flags, first, last, step, *more in descriptions:
        name = raw_name.decode().upper()
        if len(more) > 3 and more[3]:  # from Redis 7, each subcommand has a description of its own
            yield from _rules(more[3])
        elif b"admin" in flags:
            continue
        elif b"readonly" in flags:
            yield name, FREE
        elif b"movablekeys" in flags:
            yield name, MOVABLE
        elif first:
            yield name, Places(first, last, step)
