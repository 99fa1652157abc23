"""Lua on a user's own Redis: each script is sent behind guard.lua, which checks its `redis.call`s."""

import re
from functools import lru_cache
from hashlib import sha1
from pathlib import Path
from typing import Any

from harness.model.layout import as_text
from harness.seam.rules import MOVABLE, Places

_LINES = Path(__file__).with_name("guard.lua").read_text().splitlines()
_GUARD = " ".join(line.strip() for line in _LINES if not line.lstrip().startswith("--"))
_NO_SCRIPT = "0" * 40


class GuardedScripts:
    def __init__(self, rules: dict[str, Places]) -> None:
        self._rules = {name: rule for name, rule in rules.items() if rule != MOVABLE}
        self._digests: dict[str, str] = {}
        self.source = lru_cache(maxsize=256)(self._guard)

    def digest(self, digest: Any) -> str:
        """The guarded script's. One whose source we never saw gets NOSCRIPT, which asks a client for the source."""
        return self._digests.get(as_text(digest).lower(), _NO_SCRIPT)

    def _guard(self, script: str | bytes) -> bytes:
        source = script.encode() if isinstance(script, str) else script
        named = set(re.findall(r"[\w.]+", as_text(source).upper()))
        rules = ",".join(
            f"['{name}']={{{first},{last},{step}}}"
            for name, (first, last, step) in sorted(self._rules.items())
            if named.issuperset(name.split("|"))
        )
        start = source.find(b"\n") + 1 if source.startswith(b"#!") else 0  # the line of flags must stay first
        guarded = source[:start] + _GUARD.replace("RULES", rules).encode() + source[start:]
        digest = sha1(guarded).hexdigest()
        self._digests[sha1(source).hexdigest()] = self._digests[digest] = digest  # SCRIPT LOAD answers with the latter
        return guarded
