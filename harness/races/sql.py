"""What the text of a statement shows."""

import re
from collections.abc import Iterable
from functools import lru_cache

OLD_SNAPSHOT = "a statement takes its snapshot and then waits for a lock, so it may go on with old rows"
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_LITERAL = re.compile(r"'(?:[^']|'')*'|\w*\d\w*")
LOCKS_OR_WRITES = re.compile(r"\b(for (no key |key )?(update|share)|into)\b")
OF_THE_SESSION = re.compile(
    r"$|(begin|start transaction|set|show|reset|deallocate|savepoint|close all|unlisten \*)(?!\w)|select set_config\("
)
ENDS_A_TRANSACTION = re.compile(r"(commit|rollback|end|abort|release|discard all)\b|select pg_advisory_unlock_all\(\)")
_MORE_TABLES = re.compile(r"^with\b|\bjoin\b|.\bselect\b|\bfrom [^ ]+( as)?( \w+)?,|advisory.* from |^update .* from ")


@lru_cache(maxsize=4096)
def parts_of(sql: str) -> tuple[str, ...]:
    """Its statements, in lower case and without what differs from row to row."""
    bare = _LITERAL.sub("?", _COMMENT.sub(" ", sql)).lower()
    return tuple(" ".join(part.split()) for part in bare.split(";") if part.strip())


def only_waits(parts: Iterable[str], is_isolated: bool = False) -> bool:
    """Whether waiting for a lock ends as a later start would. A statement takes its snapshot before it waits, and
    READ COMMITTED looks again only at the row that was locked."""

    def is_renewed(part: str) -> bool:
        has_one_table = not _MORE_TABLES.search(part)
        if part.startswith(("update", "delete", "insert")):
            return has_one_table  # with more isolation it fails, which leaves nothing stale
        is_a_lock_alone = part.startswith("lock") or " from " not in part
        return not is_isolated and has_one_table and (is_a_lock_alone or bool(LOCKS_OR_WRITES.search(part)))

    return all(is_renewed(part) for part in parts if not _is_no_query(part))


def _is_no_query(part: str) -> bool:
    return not part.startswith("select") and bool(OF_THE_SESSION.match(part) or ENDS_A_TRANSACTION.match(part))
