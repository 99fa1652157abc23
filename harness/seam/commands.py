"""What the harness knows about Redis commands."""

from collections.abc import Sequence
from typing import Any

from harness.layout import as_text
from harness.seam.wire import Command


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CHANGE_NOTHING = _names(
    "GET MGET GETRANGE STRLEN EXISTS TYPE TTL PTTL HGET HMGET HGETALL HEXISTS HLEN HKEYS HVALS SMEMBERS SISMEMBER "
    "SCARD ZSCORE ZCARD ZCOUNT ZRANGE ZRANGEBYSCORE ZREVRANGE LRANGE LLEN LINDEX XRANGE XLEN XREAD SCAN HSCAN SSCAN "
    "ZSCAN KEYS EVAL_RO EVALSHA_RO MULTI EXEC WATCH UNWATCH SCRIPT PING TIME INFO"
)
# These would hold up everything behind them on a shared connection.
BLOCKING = _names("BLPOP BRPOP BLMOVE BRPOPLPUSH BLMPOP BZPOPMIN BZPOPMAX BZMPOP XREAD XREADGROUP WAIT")
# These reach beyond the run's own keys, on what may be someone's own server, or derail a shared connection.
REFUSED = _names(
    "FLUSHALL FLUSHDB SWAPDB SELECT CONFIG SHUTDOWN DEBUG REPLICAOF SLAVEOF FAILOVER ACL CLIENT RESET HELLO MONITOR "
    "SUBSCRIBE PSUBSCRIBE SSUBSCRIBE MULTI WATCH"
)
SCRIPTS = _names("EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL")
DELETES = _names("DEL UNLINK GETDEL")


def keys_of(command: Command) -> Sequence[Any]:
    name = command[0]
    if name in SCRIPTS:
        return command[3 : 3 + int(command[2])]
    if name in DELETES or name == "MGET":
        return command[1:]
    return command[1::2] if name in ("MSET", "MSETNX") else command[1:2]


def stays_within(command: Command, run_name: str) -> bool:
    if command[0] in ("XGROUP", "XREADGROUP", "BITOP", "PUBLISH", "ECHO"):  # their first argument is no key
        return command[0] in ("PUBLISH", "ECHO") or any(run_name in as_text(word) for word in command[1:])
    return all(run_name in as_text(key) for key in keys_of(command))


def without_transaction(commands: Sequence[Command], replies: list[Any]) -> list[tuple[Command, Any]]:
    """Each command with its own reply, also from inside MULTI and EXEC."""
    if commands[-1][0] == "EXEC":
        commands = commands[1:-1]
        replies = replies[-1] if isinstance(replies[-1], list) else [replies[-1]] * len(commands)
    return list(zip(commands, replies, strict=True))
