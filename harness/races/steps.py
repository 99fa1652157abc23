"""The steps of a schedule, in words."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.model import values
from harness.model.layout import short_key
from harness.races.actors import Call
from harness.races.node import ARRIVES, BECOMES_VISIBLE
from harness.seam.commands import SCRIPTS, keys_of, without_transaction
from harness.seam.operations import Operation, Read
from harness.seam.wire import Command

REDIS, POSTGRES = "Redis", "PostgreSQL"


class Step(NamedTuple):
    actor: str
    target: str | None  # None for a note
    text: str
    reply: str = ""


def describe(actor: str, call: Call, reply: Any) -> Step:
    if call.step in (ARRIVES, BECOMES_VISIBLE):
        return Step(actor, None, call.step)
    if not call.commands:
        return Step(actor, POSTGRES, " ".join(call.step.split())[:48], _word(reply) if reply is not None else "")
    pairs = [] if not isinstance(reply, list) else without_transaction(call.commands, reply)
    sent = ", ".join(_command(command) for command in call.commands if command[0] not in ("MULTI", "EXEC"))
    return Step(actor, REDIS, sent, _word(pairs[0][1]) if len(pairs) == 1 else "ok" if pairs else _word(reply))


def ending(operation: Operation) -> str:
    if operation.error:
        return "raises"
    if not isinstance(operation, Read):
        return "returns"
    return f"returns v{operation.version_returned}" if operation.version_returned else "returns a wrong value"


def message(parts: Sequence[Any]) -> str:
    data = parts[-1]
    return ", ".join(map(_word, data)) if isinstance(data, list) else _word(data)


def key_name(key: object) -> str:
    """Without the run's prefix, and with random numbers cut to their last digits."""
    short = short_key(key)
    return re.sub(r"\d{6,}(\d{3})", r"..\1", short)


def _command(command: Command) -> str:
    name = "script" if command[0] in SCRIPTS else command[0]
    carried = [_word(argument) for argument in command[1:] if _is_telling(argument)]
    return " ".join([name, *(key_name(key) for key in keys_of(command)), *carried[-1:]])


def _is_telling(argument: object) -> bool:
    return values.find(argument) is not None or (isinstance(argument, bytes) and argument.startswith(b"lease"))


def _word(reply: Any) -> str:
    if isinstance(reply, Exception):
        return "error"
    if isinstance(reply, list):
        return f"[{', '.join(map(_word, reply))}]" if len(reply) <= 3 else f"{len(reply)} found"
    if stamp := values.find(reply):
        return f"v{stamp[1]}"
    if isinstance(reply, Sequence) and not isinstance(reply, str | bytes):
        return "a row"
    text = "nil" if reply is None else key_name(reply)
    return "lease" if text.startswith("lease") else "".join(char for char in text[:16] if char.isprintable())
