"""Notices when a strategy takes a connection, or the means to make one, out of `self.cache`."""

import sys
from collections.abc import Callable

from redis.asyncio import ConnectionPool, Redis

# redis-py also goes to the pool for its encoding and protocol, and to give a connection back.
_HARMLESS_MODULES = frozenset(("redis.commands.core", "redis.commands.helpers", "redis.asyncio.lock"))
_HARMLESS_METHODS = frozenset(("__init__", "__repr__", "get_encoder", "reset"))


class WatchedExits(Redis):
    """`monitor()`, `json().pipeline()` and every other way out begin by reading `connection_pool`."""

    _own_pool: Callable[[], ConnectionPool]

    @property
    def connection_pool(self) -> ConnectionPool:
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__")
        harmless_method = module == Redis.__module__ and caller.f_code.co_name in _HARMLESS_METHODS
        return self._pool if harmless_method or module in _HARMLESS_MODULES else self._own_pool()

    @connection_pool.setter
    def connection_pool(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def client(self) -> Redis:
        return Redis(connection_pool=self.connection_pool, single_connection_client=True)
