"""Fits a strategy with plain hooks to a node, so that the rest of the harness awaits it like any other."""

import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from harness.seam.origin import Origin
from harness.seam.threads import Threads
from harness.seam.two_way import TwoWay
from harness.strategy import HOOKS, Host, Strategy, is_async

_WAITING = (*HOOKS, "sleep")


class SynchronousHost:
    def __init__(self, node: Host, threads: Threads) -> None:
        self._node, self._threads = node, threads
        self.layout, self.random = node.layout, node.random
        self.cache: Any = TwoWay(node.cache, threads)
        self.db: Any = TwoWay(node.db, threads)

    def later(self, delay: timedelta, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self._on_loop(self._node.later, delay, partial(self._call, function), args)

    def spawn(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self._on_loop(self._node.spawn, partial(self._call, function), args)

    async def sleep(self, delay: timedelta) -> None:
        await self._node.sleep(delay)

    def now(self) -> float:
        return self._node.now()

    def leave_seam(self) -> str:
        return self._node.leave_seam()

    def adapt(self, kind: type[Strategy]) -> type[Strategy]:
        """Each class of its ancestry gets a subclass in front of it, so that `super()` works from either side too."""
        fronts = []
        for ancestor in kind.__mro__:
            hooks = {name: self._hook(found) for name, found in vars(ancestor).items() if name in _WAITING}
            if hooks or ancestor is kind:
                fronts.append(type(ancestor.__name__, (ancestor,), hooks))
        return type(kind.__name__, tuple(fronts), {"__module__": kind.__module__})

    def _hook(self, method: Any) -> Callable[..., Any]:
        def hook(strategy: Strategy, *args: Any, **options: Any) -> Any:
            bound = method.__get__(strategy, type(strategy)) if hasattr(method, "__get__") else method
            return self._call(bound, *map(self._two_way, args), **options)

        return hook

    def _two_way(self, given: Any) -> Any:
        return TwoWay(given, self._threads, given) if issubclass(type(given), Origin) else given

    def _call(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """On the loop it returns something to await, and in a thread the result."""
        call = partial(function, *args, **options)
        if self._threads.on_loop:
            return call() if is_async(function) else self._threads.run(call)
        if is_async(function):
            return self._threads.wait_for(call)
        result = call()
        return self._threads.wait_for(lambda: result) if inspect.iscoroutine(result) else result

    def _on_loop(self, function: Callable[..., None], *args: Any) -> None:
        async def call() -> None:
            function(*args)

        if self._threads.on_loop:
            function(*args)
        else:
            self._threads.wait_for(call)
