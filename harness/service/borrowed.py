"""The rows of a service that is already running: noting their values before a run, and putting them back."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from harness.base.errors import BadInput
from harness.catalog.services import Service
from harness.service.requests import BadAnswer, Caller
from harness.service.rows import BASE, Rows, plain, whole

OLD_VALUES = "old-values.json"
_AT_ONCE, _SECONDS_FOR_A_REQUEST, _TRIES = 8, 10, 3
_ROOM = 20_000_000  # each run takes its numbers from another place in so many
_old_values: dict[str, list[Any]] = {}  # by service: a later run could take what a cache has kept for the truth


class Borrowed:
    def __init__(self, service: Service) -> None:
        self._service, keys = service, service.file.keys
        self._first = service.file.values_from or BASE
        are_numbers = all(isinstance(key, int) for key in keys)
        self._rows = Rows(list(map(str, keys)), are_numbers, [""] * len(keys), self._first)
        self._old: list[Any] = []
        self.is_overwritten = False

    async def take(self, folder: Path) -> Rows:
        """The old values are on disk before anything is written."""
        rows, callers = self._rows, self._callers()
        seen: list[list[Any]] = [[] for _ in rows.keys]

        async def look(item: int) -> None:
            seen[item] = [await self._answer_to(caller, caller.read(item, {})) for caller in callers]

        await _for_each(range(len(rows.keys)), look)
        if self._service.path not in _old_values:
            _old_values[self._service.path] = [
                self._agreed(key, values) for key, values in zip(rows.keys, seen, strict=True)
            ]
        old = _old_values[self._service.path]
        (folder / OLD_VALUES).write_text(json.dumps(dict(zip(rows.keys, old, strict=True)), indent=1) + "\n")
        self._old, rows.first_values = old, list(map(plain, old))
        rows.earlier_values = {item: list(map(plain, values)) for item, values in enumerate(seen)}
        highest = max((whole(value) or 0 for values in seen for value in values if self._is_ours(value)), default=0)
        spread = 0 if self._service.file.values_from else secrets.randbelow(_ROOM // 2)
        rows.base = max(self._first + spread, highest + 1)
        await self._answer_to(callers[0], callers[0].write(0, old[0], {}))  # so that a mistake shows before the load
        return rows

    async def give_back(self) -> list[str]:
        """What went wrong with that. On any event loop."""
        callers = self._callers()
        failed: dict[int, str] = {}

        async def restore(item: int) -> None:
            for attempt in range(_TRIES * len(callers) if len(failed) < 3 * _AT_ONCE else 0):
                caller = callers[(item + attempt) % len(callers)]
                try:
                    await asyncio.wait_for(caller.write(item, self._old[item], {}), _SECONDS_FOR_A_REQUEST)
                    return
                except (OSError, BadAnswer) as error:
                    self._last_error = str(error) or "no answer"
            failed[item] = self._rows.keys[item]

        await _for_each(range(len(self._old) if self.is_overwritten else 0), restore)
        if not failed:
            return []
        return [
            f"{len(failed):,} rows, such as {failed[min(failed)]}, did not get their old values back "
            f"({self._last_error}); {OLD_VALUES} in the run's folder has them"
        ]

    def _callers(self) -> list[Caller]:
        return [Caller(self._service.file, self._rows, url) for url in self._service.urls]

    def _is_ours(self, value: Any) -> bool:
        return self._first <= (whole(value) or 0) < self._first + _ROOM

    def _agreed(self, key: str, values: list[Any]) -> Any:
        """The service is the only witness of the old value, so a doubtful one is refused."""
        name = self._service.name
        if len(set(map(plain, values))) > 1:
            raise BadInput(f"{name}: its nodes disagree on key {key}, so its value is not known; wait for its caches")
        if self._is_ours(values[0]) and not self._service.file.values_from:
            raise BadInput(
                f"{name}: key {key} has {values[0]}, which looks like a number from an earlier run. Wait for its "
                f"caches to expire, or restore that run's {OLD_VALUES}. If the value is right, set values_from"
            )
        return values[0]

    async def _answer_to(self, caller: Caller, request: Awaitable[Any]) -> Any:
        try:
            return await asyncio.wait_for(request, _SECONDS_FOR_A_REQUEST)
        except (OSError, BadAnswer) as error:
            raise BadInput(f"{self._service.name}: {caller.client.url}: {str(error) or 'no answer'}") from None


async def _for_each(items: Iterable[int], work: Callable[[int], Awaitable[None]]) -> None:
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    tasks = [asyncio.create_task(take_turns()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
