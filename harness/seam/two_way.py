"""An async object as a synchronous strategy sees it: its calls block in a thread, and are awaited on the loop."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness.seam.origin import Origin
from harness.seam.threads import Threads

_CLIENTS = ("redis.commands", "harness.seam")


class TwoWay:
    _target: Any
    _threads: Threads
    _owner: Origin | None

    def __init__(self, target: Any, threads: Threads, owner: Origin | None = None) -> None:
        vars(self).update(_target=target, _threads=threads, _owner=owner)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        return partial(self._call, found) if inspect.ismethod(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(self._target, *args, **options)

    def __enter__(self) -> Any:
        blocks = self._threads.open_blocks()

        async def enter() -> Any:
            inside = await self.__aenter__()
            blocks.append(self._target)
            return inside

        return self._threads.wait_for(enter, self._owner)

    def __exit__(self, *error: Any) -> Any:
        blocks = self._threads.open_blocks()

        def leave() -> Any:
            blocks[:] = [block for block in blocks if block is not self._target]
            return self.__aexit__(*error)

        return self._threads.wait_for(leave, self._owner)

    def __iter__(self) -> Iterator[Any]:
        try:
            while True:
                yield self._threads.wait_for(self._target.__anext__, self._owner)
        except StopAsyncIteration:
            return

    async def __aenter__(self) -> Any:
        return TwoWay(await self._target.__aenter__(), self._threads, self._owner)

    def __aexit__(self, *error: Any) -> Any:
        return self._target.__aexit__(*error)

    def __aiter__(self) -> Any:
        return aiter(self._target)

    def __await__(self) -> Any:
        return self._target.__await__()

    def __bool__(self) -> bool:
        return bool(self._target)

    def __len__(self) -> int:
        return len(self._target)

    def _call(self, method: Any, /, *args: Any, **options: Any) -> Any:
        result = method(*map(_bare, args), **{name: _bare(each) for name, each in options.items()})
        if _makes_calls(result):
            return TwoWay(result, self._threads, self._owner)
        if self._threads.on_loop or not inspect.iscoroutine(result):
            return result
        begun: list[bool] = []

        def begin() -> Any:
            begun.append(True)
            return result

        try:
            return self._threads.wait_for(begin, self._owner)
        finally:
            if not begun:
                result.close()  # or Python would warn of it


def _bare(value: Any) -> Any:
    return value._target if type(value) is TwoWay else value


def _makes_calls(value: Any) -> bool:
    """A pipeline, a script, a lock, a listener, a transaction or an iterator over keys."""
    kind = type(value)
    return hasattr(kind, "__aenter__") or hasattr(kind, "__anext__") or kind.__module__.startswith(_CLIENTS)
