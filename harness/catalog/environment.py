"""Environment variables that a strategy sets, as with a .env file, must not reach another strategy or revision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_apart(changes: dict[str, str]) -> Iterator[None]:
    """`changes` apply inside, and what is set inside joins them. Afterwards the environment is as it was."""
    before = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        changes |= {name: value for name, value in os.environ.items() if before.get(name) != value}
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})
