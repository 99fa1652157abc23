"""PostgreSQL's protocol. A stream is cut into whole messages, whose bytes are passed on unchanged."""

from struct import Struct

_length = Struct(">i").unpack_from
_count = Struct(">H").unpack_from
_ASKS_FOR_ENCRYPTION = {(8).to_bytes(4) + (80877103 + offset).to_bytes(4) for offset in (0, 1)}  # TLS, GSSAPI
_LONGEST_START = 10_004  # the server's own limit


class Messages:
    def __init__(self, from_a_client: bool = False) -> None:
        self.is_starting = from_a_client  # until then, a client's messages have no letter before their length
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Raises ValueError if a length is impossible."""
        buffer, at, messages = self._buffer, 0, []
        buffer += data
        while (length_at := at + (not self.is_starting)) + 4 <= len(buffer):
            if (length := _length(buffer, length_at)[0]) < 4:
                raise ValueError("a message is shorter than its own length")
            if self.is_starting and length > _LONGEST_START:
                raise ValueError("this is another protocol, such as TLS")
            if length_at + length > len(buffer):
                break
            messages.append(bytes(buffer[at : length_at + length]))
            at = length_at + length
            self.is_starting = self.is_starting and asks_for_encryption(messages[-1])
        del buffer[:at]
        return messages


def asks_for_encryption(message: bytes) -> bool:
    return len(message) == 8 and message in _ASKS_FOR_ENCRYPTION


def strings_in(message: bytes, count: int, at: int = 5) -> list[bytes]:
    """The first few of a message's fields, which are text; and then the rest."""
    return message[at:].split(b"\0", count)


def bound(message: bytes) -> tuple[bytes, bytes, list[bytes | None]]:
    """A Bind's portal, statement and parameters, each in text or binary as it was sent."""
    portal, statement, rest = strings_in(message, 2)
    return portal, statement, _fields(rest, 2 + 2 * _count(rest)[0])


def columns_in(row: bytes) -> list[bytes | None]:
    return _fields(row, 5)


def error_in(message: bytes) -> str:
    """The main text of an error or a notice."""
    return next((field[1:] for field in message[5:].split(b"\0") if field[:1] == b"M"), b"").decode(errors="replace")


def _fields(content: bytes, at: int) -> list[bytes | None]:
    (count,), at = _count(content, at), at + 2
    fields: list[bytes | None] = []
    for _ in range(count):
        (size,), at = _length(content, at), at + 4
        fields.append(None if size < 0 else content[at : at + size])
        at += max(0, size)
    return fields
