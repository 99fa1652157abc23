"""Turning a server's errors into one message."""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg
from redis.exceptions import RedisError

from harness.base.errors import Failure

_FROM_POSTGRES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


@contextmanager
def talking_to(server: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, RedisError, *_FROM_POSTGRES) as error:
        raise Failure(f"{server}: {str(error) or type(error).__name__}") from None
