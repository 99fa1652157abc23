"""What the harness knows about Redis commands."""

from collections.abc import Sequence
from typing import Any

from redis.asyncio.connection import DefaultParser
from redis.exceptions import ExecAbortError

from harness.seam.wire import Command


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CHANGE_NOTHING = _names(
    "GET MGET GETRANGE STRLEN EXISTS TYPE TTL PTTL HGET HMGET HGETALL HEXISTS HLEN HKEYS HVALS SMEMBERS SISMEMBER "
    "SCARD ZSCORE ZCARD ZCOUNT ZRANGE ZRANGEBYSCORE ZREVRANGE LRANGE LLEN LINDEX XRANGE XLEN XREAD SCAN HSCAN SSCAN "
    "ZSCAN KEYS EVAL_RO EVALSHA_RO MULTI EXEC WATCH UNWATCH SCRIPT PING TIME INFO"
)
# These would hold up everything behind them on a shared connection.
BLOCKING = _names("BLPOP BRPOP BLMOVE BRPOPLPUSH BLMPOP BZPOPMIN BZPOPMAX BZMPOP XREAD XREADGROUP WAIT WAITAOF")
# These reach beyond the run's own keys, on what may be someone's own server, or derail a shared connection.
REFUSED = _names(
    "FLUSHALL FLUSHDB SWAPDB SELECT CONFIG SHUTDOWN DEBUG REPLICAOF SLAVEOF FAILOVER ACL CLIENT RESET HELLO MONITOR "
    "SUBSCRIBE PSUBSCRIBE SSUBSCRIBE MULTI WATCH AUTH QUIT"
)
# What clients say to set a connection up and to keep it alive.
SET_UP = _names("AUTH HELLO SELECT CLIENT COMMAND CONFIG INFO PING ECHO QUIT RESET READONLY SCRIPT FUNCTION CLUSTER")
SCRIPTS = _names("EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL")
DELETES = _names("DEL UNLINK GETDEL")


def keys_of(command: Command) -> Sequence[Any]:
    name = command[0]
    if name in SCRIPTS:
        return command[3 : 3 + int(command[2])]
    if name in DELETES or name == "MGET":
        return command[1:]
    return command[1::2] if name in ("MSET", "MSETNX") else command[1:2]


def without_transaction(commands: Sequence[Command], replies: list[Any]) -> list[tuple[Command, Any]]:
    """Each command with its own reply, also from inside MULTI and EXEC. If that aborted, with the error behind it."""
    if commands[-1][0] == "EXEC":
        commands, queued, outcome = commands[1:-1], replies[1:-1], replies[-1]
        if isinstance(outcome, ExecAbortError):
            reason = reason_for_abort(replies)
            replies = [reply if isinstance(reply, Exception) else reason for reply in queued]
        else:
            replies = outcome if isinstance(outcome, list) else [outcome] * len(commands)
    return list(zip(commands, replies, strict=True))


def reason_for_abort(replies: list[Any]) -> Exception:
    """The first error from MULTI to EXEC. If memory ran out only after the queueing, EXECABORT quotes that error."""
    error = next(reply for reply in replies if isinstance(reply, Exception))
    quoted = str(error).partition("because of: ")[2] if isinstance(error, ExecAbortError) else ""
    return DefaultParser.parse_error(quoted) if quoted else error
