"""Which statements concern the truth table. Only the SQL can tell, so a run checks this on a first read."""

import re
from functools import lru_cache

from harness.proxy.link import Flight

_CHANGES = re.compile(r"(?<!FOR )(?<!FOR NO KEY )\b(UPDATE|INSERT|DELETE|MERGE)\b", re.IGNORECASE)
_COUNT = re.compile(r"count\s*\(\s*\*\s*\)", re.IGNORECASE)


class Loads:
    def __init__(self, table: str, column: str) -> None:
        self._table = re.compile(rf"(?<!\w){re.escape(table.replace(chr(34), chr(34) * 2))}(?!\w)", re.IGNORECASE)
        self._column = re.compile(rf"(?<!\w){re.escape(column.replace(chr(34), chr(34) * 2))}(?!\w)|\*|json", re.I)
        self.is_one = lru_cache(maxsize=4096)(self._is_one)

    def are_in(self, flight: Flight) -> bool:
        return any(self.is_one(statement.sql) for statement in flight.statements)

    def _is_one(self, sql: str) -> bool:
        """It reads the column, and changes nothing. A look at a version beside it is no load."""
        return bool(self._table.search(sql) and self._column.search(_COUNT.sub("", sql)) and not _CHANGES.search(sql))
