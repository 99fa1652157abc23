"""Exit codes, and the failures that end a command with one message."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    BROKEN = 1
    BAD_INPUT = 2
    INVALID = 3
    INTERRUPTED = 130


class Failure(Exception):
    """A server, a worker or the machine let the run down."""

    code = Exit.INVALID


class BadInput(Failure):
    code = Exit.BAD_INPUT


class Interrupted(Failure):
    code = Exit.INTERRUPTED


def suggest(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := get_close_matches(name, choices, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none to choose from"
