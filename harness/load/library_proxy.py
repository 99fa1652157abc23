"""The proxy behind `Strategy.redis_url`. Its process starts only for a strategy that uses that."""

import asyncio
import re
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from harness.base.side_loop import SideLoop
from harness.catalog.specs import Spec
from harness.load.calls import NodeDead
from harness.load.proxies import EndOnTheWire, Proxies, WindowOnTheWire
from harness.load.proxy_process import ProxyProcess
from harness.load.schedule import Window
from harness.proxy.strategy_recogniser import StrategyRecogniser
from harness.workload.schema import Workload

_WAYS_OUT = re.compile(r"\.(redis_url|cache\.(connection_pool|client\(|monitor\())")


class LibraryProxy:
    """A library may connect in `__init__` and block the worker's loop, so another loop talks to the process."""

    def __init__(self, workload: Workload, worker: int, redis_url: str) -> None:
        self.lock = threading.Lock()  # plain hooks ask from their threads
        self.is_started = self.is_used = False
        self._workload, self._worker, self._redis_url = workload, worker, redis_url
        self._window: Window | None = None
        self._watching: Future[WindowOnTheWire] | None = None

    async def start_if_named_in(self, spec: Spec | None) -> None:
        """A strategy may ask only in its first read, and the start would then hold up the load."""
        while spec and not _WAYS_OUT.search(spec.source):
            spec = spec.base
        if spec:
            with self.lock:
                self._start()
            await asyncio.wrap_future(self.call(Proxies.drain, 0))  # it answers once it is ready

    def open(self) -> tuple[int, str]:
        """A port's number and URL. The caller has the lock."""
        self._start()
        self.is_used = True
        return self.call(Proxies.open_for_redis, self._redis_url).result()

    def call(self, method: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any) -> Future[Any]:
        async def ask() -> Any:
            return await self._process.call(method, *arguments)

        return self._side.start(ask())

    def begin(self, window: Window) -> None:
        with self.lock:
            self._window = window
            self._watch()

    async def window(self) -> WindowOnTheWire | None:
        return await asyncio.wrap_future(self._watching) if self._watching else None

    async def end(self) -> EndOnTheWire:
        if not self.is_started:
            return EndOnTheWire(drained=True, firings=[], stalled_ns=0, used_cache=False)
        return await asyncio.wrap_future(self.call(Proxies.drain, 0))  # a strategy's timers have been waited for

    async def take(self) -> bytes:
        return await asyncio.wrap_future(self.call(Proxies.take)) if self.is_started else b""

    async def close(self) -> None:
        if self.is_started:
            await asyncio.wrap_future(self._side.start(self._process.close()))
            self._side.close()

    def _start(self) -> None:
        if not self.is_started:
            self._side = SideLoop()
            self._process = self._side.start(self._start_process()).result()
            self.is_started = True
            self._watch()

    async def _start_process(self) -> ProxyProcess:
        return ProxyProcess(self._workload, self._worker, StrategyRecogniser)

    def _watch(self) -> None:
        if self.is_started and self._window:
            self._watching = self.call(Proxies.run_window, self._window)


class LibraryPort:
    """One node's. Its methods wait for the proxy, so that no command slips through before they take effect."""

    def __init__(self, proxy: LibraryProxy, number: int, life: int) -> None:
        self._proxy, self._identity = proxy, (number, life)
        self._port, self._url, self._is_dead = 0, "", False

    def url(self, on_standby: bool) -> str:
        with self._proxy.lock:
            if self._is_dead:
                raise NodeDead
            if not self._url:
                self._port, self._url = self._proxy.open()
                if not on_standby:
                    self._proxy.call(Proxies.take_over, self._port, *self._identity).result()
            return self._url

    def take_over(self) -> None:
        with self._proxy.lock:
            if self._url:
                self._proxy.call(Proxies.take_over, self._port, *self._identity).result()

    def die(self) -> None:
        with self._proxy.lock:
            if self._url and not self._is_dead:
                self._proxy.call(Proxies.cut_off, self._port).result()
            self._is_dead = True
