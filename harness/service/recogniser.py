"""A service's keys and values, as they may show on the wire."""

import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from harness.model.kinds import NONE
from harness.model.layout import subject
from harness.proxy.loads import Loads
from harness.service.database import Table
from harness.service.rows import Rows

_SEARCHED = 4096  # bytes of each value
_IDS_IN_BINARY = 2**21
_NOTHING, _A_HASH = rb"(?!)", re.compile(rb"[0-9a-fA-F]{16,}")
_WORDS = re.compile(rb"[^:|/ ,=\"'{}()\[\]]+"), re.compile(rb"[A-Za-z0-9]+"), re.compile(rb"\d+")


class ServiceRecogniser:
    def __init__(self, rows: Rows, table: Table) -> None:
        self.loads: Loads | None = Loads(table.name, table.column_name)
        self._subjects = {key.encode(): subject(item, False) for item, key in enumerate(rows.keys)}
        self._base, self._are_numbers = rows.base, rows.are_numbers
        digits = len(str(rows.base))
        self._as_text = re.compile(rb"(?<![\d.])\d{%d,%d}(?!\d)" % (digits, digits + 1))
        self._top_byte = re.compile(re.escape(bytes([rows.base >> 24])) if 2**24 <= rows.base < 2**31 else _NOTHING)

    def subjects_named(self, text: bytes) -> Sequence[int]:
        """The last word first, since a prefix such as `:1:` is no key."""
        for pattern in _WORDS:
            if named := [self._subjects[word] for word in pattern.findall(text) if word in self._subjects]:
                return named[::-1]
            text = _A_HASH.sub(b"", text)
        return ()

    def subjects_given(self, parameter: bytes) -> Sequence[int]:
        if parameter in self._subjects:
            return [self._subjects[parameter]]
        spellings = []
        if self._are_numbers and len(parameter) in (2, 4, 8):
            spellings = [b"%d" % int.from_bytes(parameter, signed=True)]
        elif len(parameter) == 16:
            spellings = [str(UUID(bytes=parameter)).encode()]
        if parameter.startswith(b"{"):  # an array
            spellings += _WORDS[0].findall(parameter)
        return [self._subjects[each] for each in spellings if each in self._subjects]

    def write_in(self, parts: Sequence[Any]) -> int:
        """As digits, or as four bytes in either order. Whoever uses it checks that the write was of this key."""
        texts = [part[:_SEARCHED] for part in parts if isinstance(part, bytes) and len(part) > 3]
        for text in texts:
            for digits in self._as_text.findall(text):
                if 0 < int(digits) - self._base < 64 * _IDS_IN_BINARY:
                    return int(digits) - self._base
        spots = [(text, match.start()) for text in texts for match in self._top_byte.finditer(text)]
        numbers = [int.from_bytes(text[at : at + 4]) for text, at in spots]
        numbers += [int.from_bytes(text[at - 3 : at + 1], "little") for text, at in spots]
        # Other bytes pass for a high id more often than for a low one.
        return min((each - self._base for each in numbers if 0 < each - self._base < _IDS_IN_BINARY), default=NONE)
