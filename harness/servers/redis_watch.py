"""Notices what happens to a user's own Redis during a run, so that no strategy is blamed for it."""

import asyncio
from typing import Any

from harness.base.errors import Failure
from harness.servers import guest_redis
from harness.servers.talking import talking_to

_SECONDS_BETWEEN_LOOKS = 0.25


class RedisWatch:
    """Each sign outlasts its event, so the last look finds even what came and went between two others."""

    def __init__(self, run_name: str, info: dict[str, Any]) -> None:
        self._run_name, self._before = run_name, info

    async def keep_looking(self, redis: Any) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            await self.look(redis)

    async def look(self, redis: Any) -> None:
        with talking_to("your Redis stopped answering during the run"):
            marked = await guest_redis.is_marked(redis, self._run_name)
            event = self._event(await redis.info(), marked)
        if event:
            raise Failure(f"your Redis {event} during the run, so the run says nothing about the strategy")

    def _event(self, now: dict[str, Any], marked: bool) -> str | None:
        changed = {field for field, value in self._before.items() if now.get(field) != value}
        if "run_id" in changed:
            return "restarted or failed over"
        if changed & {"role", "master_replid"}:
            return "failed over or changed its replication"
        if now.get("evicted_keys", 0) > self._before.get("evicted_keys", 0):
            return "evicted keys"
        if "maxmemory" in changed:
            return "was given a maxmemory"
        return None if marked else "was flushed"
