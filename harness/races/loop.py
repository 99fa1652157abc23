"""An event loop whose timers wait for the explorer. Only this module uses asyncio's private parts for that."""

import asyncio
from typing import Any

from harness.races.actors import acting


class VirtualLoop(asyncio.SelectorEventLoop):
    """Makes a step of every timer that strategy code sets, also through `asyncio.sleep` or `asyncio.timeout`."""

    used_a_thread = False

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        if (actor := acting.get()) is None:
            return super().call_at(when, callback, *args, context=context)
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        actor.held.append(actor.make_timer(handle, max(0, round(when - self.time(), 3))))
        return handle

    def run_in_executor(self, *args: Any) -> Any:  # type: ignore[override]
        self.used_a_thread |= acting.get() is not None
        return super().run_in_executor(*args)

    def fire(self, handle: asyncio.TimerHandle) -> None:
        handle._run()

    async def settle(self) -> bool:
        """Let all code run until it waits. False if some never does."""
        for _ in range(1000):
            if not self._ready:  # type: ignore[attr-defined]
                return True
            await asyncio.sleep(0)
        return False
