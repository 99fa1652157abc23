"""Counts the commands that a library sends on its own connection."""

import asyncio

from harness.base.side_loop import SideLoop
from harness.model.kinds import NONE
from harness.proxy.link import Flight
from harness.proxy.ports import Ports
from harness.proxy.redis_link import RedisLink


class CountingProxy:
    def __init__(self, redis_url: str) -> None:
        self.commands = 0
        self._side, self._ports = SideLoop(), Ports(NONE, self)
        self.url = self._side.start(self._ports.listen(RedisLink, redis_url)).result()

    def asked(self, flight: Flight) -> None:
        self.commands += 0 if flight.is_free else len(flight.commands)
        flight.send()

    def answered(self, flight: Flight) -> None:
        flight.hand_over()

    def lost(self, flight: Flight) -> None:
        pass

    def close(self) -> None:
        self._side.start(self._close_ports()).result()
        self._side.close()

    async def _close_ports(self) -> None:
        self._ports.close()
        await asyncio.sleep(0)
