"""A service's calls in words that are the same for every row: its key is {key}, and its values v1, v2 and v3."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from harness.model import values
from harness.model.layout import RUN_NAME
from harness.proxy.link import Flight
from harness.races.services import calls
from harness.races.services.site import Row
from harness.races.steps import POSTGRES, REDIS, Step
from harness.seam.commands import SCRIPTS, keys_of

_HASH = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{16,}|\d{7,}")
_SELECT = re.compile(r"(select)\s.*?\s(from\s+\S+).*?(\sfor\s+(?:no key |key )?(?:update|share))?$", re.IGNORECASE)
_CHANGE = re.compile(r"(update|insert\s+into|delete\s+from)\s+\S+", re.IGNORECASE)
_LONGEST = 48


class Words:
    def __init__(self, row: Row) -> None:
        self._key = re.compile(rf"(?<![0-9A-Za-z]){re.escape(row.key)}(?![0-9A-Za-z])(?!.*\b{re.escape(row.key)}\b)")
        self._forms = [_forms(value) for value in row.values]
        self._hashes: dict[str, str] = {}
        self._numbers = {0: 1}  # by a value's place in the row: values are numbered as they appear

    def step(self, actor: str, flight: Flight, reply: str | None = None, deleted: Iterable[bytes] = ()) -> Step:
        if flight.commands:
            text = ", ".join(self._command(each) for each in flight.commands if each[0] not in ("MULTI", "EXEC"))
            if names := sorted(self.key(name) for name in sorted(deleted, key=len)[:3]):
                text += f", which deletes {' '.join(names)}"
            return Step(actor, REDIS, text, reply or self._word(calls.reply(flight)))
        text = ", ".join(_statement(each.sql) for each in flight.statements) or "COMMIT"
        if getattr(flight, "wrote", None) and getattr(flight, "committed", None) and "COMMIT" not in text.upper():
            text += ", COMMIT"
        answer, written = calls.reply(flight), [value.encode() for value in getattr(flight, "wrote", ())]
        if isinstance(answer, Exception):
            return Step(actor, POSTGRES, text, "error")
        return Step(actor, POSTGRES, text, self._version([written, answer]) or ("a row" if answer else ""))

    def script(self, actor: str, value: str) -> Step:
        return Step(actor, POSTGRES, "UPDATE, COMMIT", self.value(value))

    def message(self, flight: Flight) -> str:
        if flight.statements or not hasattr(flight, "replies"):
            return "a notification"
        content = calls.reply(flight)
        return f"the message {self._word(content[-1] if isinstance(content, list) and content else content)}"

    def key(self, name: bytes, longest: int = _LONGEST) -> str:
        text = "".join(char for char in name.decode(errors="replace") if char.isprintable())
        text = RUN_NAME.sub("", text).removeprefix(":") if RUN_NAME.search(text) else text
        text = _HASH.sub(lambda match: self._hashes.setdefault(match[0], f"#{chr(97 + len(self._hashes) % 26)}"), text)
        return self._key.sub("{key}", text)[:longest]

    def gist(self, content: Any) -> Hashable:
        """What a replay on another row must repeat. Tokens, times and sizes may differ."""
        if isinstance(content, list):
            return frozenset(map(self.gist, content))
        if isinstance(content, bytes):
            return tuple(self._places_in(content))
        if isinstance(content, int):
            return "positive" if content > 0 else content
        return "error" if isinstance(content, Exception) else None

    def _command(self, command: tuple[Any, ...]) -> str:
        name = "script" if command[0] in SCRIPTS else command[0]
        options = [word.upper().decode() for word in command[3:] if name == "SET" and word.upper() in (b"NX", b"XX")]
        keys = [self.key(key) for key in keys_of(command)[:3]]
        return " ".join(filter(None, [name, *keys, self._version(list(command[2:])), *options]))

    def _version(self, content: Any) -> str:
        if isinstance(content, list):
            return next(filter(None, map(self._version, content)), "")
        places = self._places_in(content) if isinstance(content, bytes) else []
        return f"v{self._numbers.setdefault(places[0], len(self._numbers) + 1)}" if places else ""

    def _places_in(self, content: bytes) -> list[int]:
        if stamp := values.find(content):  # a strategy's value
            content = b"%d" % stamp[2]
        return [place for place, forms in enumerate(self._forms) if any(form in content for form in forms)]

    def _word(self, reply: Any) -> str:
        if isinstance(reply, list):
            return f"[{', '.join(map(self._word, reply))}]" if len(reply) <= 3 else f"{len(reply)} replies"
        if not isinstance(reply, bytes):
            return "nil" if reply is None else "error" if isinstance(reply, Exception) else str(reply)
        is_legible = len(reply) <= _LONGEST and reply.isascii() and reply.decode().isprintable()
        return self._version(reply) or (self.key(reply) if is_legible else "some bytes")

    def value(self, text: str) -> str:
        return self._version(text.encode()) or "a wrong value"


def _forms(value: int) -> list[bytes]:
    """A small number would be found by chance among bytes."""
    size = 4 if value < 2**32 else 8
    return [str(value).encode(), *([value.to_bytes(size), value.to_bytes(size, "little")] if value >= 2**24 else [])]


def _statement(sql: str) -> str:
    text = " ".join(sql.replace('"', "").split()).removesuffix(";")
    if change := _CHANGE.match(text) or (text.upper().startswith("WITH") and _CHANGE.search(text)):
        return change[0]
    select = _SELECT.match(text)
    return (f"{select[1]} {select[2]}{select[3] or ''}" if select else text)[:_LONGEST]
