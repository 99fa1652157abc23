"""Redis's protocol, RESP2 and RESP3. A stream is cut into whole messages, whose bytes are passed on unchanged."""

import re
from typing import Any

from redis.asyncio.connection import DefaultParser

_BLOBS, _LISTS, _MAP, _ATTRIBUTES = b"$!=", b"*~>", ord("%"), ord("|")
_ARRAY, _NEWLINE = ord("*"), b"\n"
_WORD = re.compile(rb"""\s*([^\s"']*)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|[^'])*)')?(?:\s+|\Z)""", re.DOTALL)
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


class Frames:
    """It goes on where it stopped, so a large message costs the same however it is split."""

    def __init__(self, from_a_client: bool = False) -> None:
        self._from_a_client = from_a_client  # which may send a command as a line of text
        self._buffer = bytearray()
        self._at = 0
        self._missing = 0  # elements of the message that has begun

    def feed(self, data: bytes) -> list[bytes]:
        """Raises ValueError if a length is no number."""
        buffer, at, missing, start, frames = self._buffer, self._at, self._missing, 0, []
        buffer += data
        while (after := buffer.find(_NEWLINE, at) + 1) > 0:
            kind, parts = buffer[at], 0
            if self._from_a_client and not missing and kind != _ARRAY:
                pass
            elif kind in _BLOBS:
                if (size := int(buffer[at + 1 : after])) >= 0 and (after := after + size + 2) > len(buffer):
                    break
            elif kind in _LISTS:
                parts = max(0, int(buffer[at + 1 : after]))
            elif kind in (_MAP, _ATTRIBUTES):  # attributes come before the element that they describe
                parts = 2 * max(0, int(buffer[at + 1 : after])) + (kind == _ATTRIBUTES)
            at, missing = after, (missing or 1) - 1 + parts
            if not missing:
                frames.append(bytes(buffer[start:at]))
                start = at
        del buffer[:start]
        self._at, self._missing = at - start, missing
        return frames


def command_in(frame: bytes) -> tuple[Any, ...]:
    """Its name in capitals, and its arguments as bytes. Redis does not answer an empty one."""
    words = (value_in(frame) or ()) if frame[0] == _ARRAY else _words_in(frame.strip())
    if not all(isinstance(word, bytes) for word in words):
        raise ValueError("a command is made of strings")
    return (words[0].decode("latin-1").upper(), *words[1:]) if words else ()


def value_in(frame: bytes) -> Any:
    """In the shape of RESP2 whichever it is: a map is a flat list, a boolean a number, and an error an exception."""
    return _element(frame, 0)[0]


def _words_in(line: bytes) -> list[bytes]:
    """An inline command, by Redis's rules for quotes."""
    words, at = [], 0
    while at < len(line):
        if not (word := _WORD.match(line, at)):
            raise ValueError("unbalanced quotes")
        bare, in_double, in_single = word.groups(b"")
        words.append(bare + _ESCAPE.sub(_unescaped, in_double) + in_single.replace(b"\\'", b"'"))
        at = word.end()
    return words


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1][1:], 16)]) if len(escape[1]) == 3 else _ESCAPED.get(escape[1], escape[1])


def _element(frame: bytes, at: int) -> tuple[Any, int]:
    after = frame.index(_NEWLINE, at) + 1
    kind, line = frame[at : at + 1], frame[at + 1 : after - 2]
    if kind in _BLOBS:
        if (size := int(line)) < 0:
            return None, after
        blob = frame[after : after + size]
        return (blob if kind == b"$" else blob[4:] if kind == b"=" else _error(blob)), after + size + 2
    if kind in b"*~>%|":
        if (size := int(line)) < 0:
            return None, after
        parts = []
        for _ in range(size if kind in _LISTS else 2 * size):
            part, after = _element(frame, after)
            parts.append(part)
        return _element(frame, after) if kind == b"|" else (parts, after)
    if kind in b":#":
        return int(line == b"t" if kind == b"#" else line), after
    return (None if kind == b"_" else _error(line) if kind == b"-" else line), after


def _error(text: bytes) -> Exception:
    return DefaultParser.parse_error(text.decode(errors="replace"))
