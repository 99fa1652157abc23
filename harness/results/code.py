"""Digests of the code that a run used, so that results of different code are never taken for repeats."""

import json
from collections.abc import Mapping
from hashlib import sha256


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:12]


def fingerprint(digests: Mapping[str, str]) -> str:
    return digest(json.dumps(digests, sort_keys=True).encode())


def differing(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """A module that only one side came to import is no difference."""
    return sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
