"""The rows of a service that is already running: noting their values before a run, and putting them back."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.base.errors import BadInput
from harness.catalog.services import Service
from harness.servers.addresses import redact
from harness.service.requests import BadAnswer, Caller, advice_on_a_write
from harness.service.rows import BASE, Rows, plain, whole
from harness.workload.schema import Workload

OLD_VALUES = "old-values.json"
_AT_ONCE, _SECONDS_FOR_A_REQUEST, _TRIES = 8, 10, 3
_SECONDS_BEYOND_THE_TTL, _ACCEPTED = 2, 202
_ROOM = 20_000_000  # each run takes its numbers from another place in so many
# By service, each row's value and whole answer. A later run could take what a cache has kept for the truth.
_first_seen: dict[str, list[tuple[Any, Any]]] = {}


class Borrowed:
    def __init__(self, service: Service, workload: Workload, folder: Path) -> None:
        self._service, self._folder, keys = service, folder, service.file.keys
        self._seconds_to_show = workload.ttl.total_seconds() + _SECONDS_BEYOND_THE_TTL
        self._seconds_to_commit = workload.timeout.total_seconds()
        self._first = service.file.values_from or BASE
        are_numbers = all(isinstance(key, int) for key in keys)
        self._rows = Rows(list(map(str, keys)), are_numbers, [""] * len(keys), self._first)
        self._old: list[Any] = []
        self._to_restore: dict[int, Any] = {}
        self._unanswered: Collection[int] = ()
        self._commits_later = self._was_cut_off = False

    async def take(self) -> Rows:
        """The old values are on disk before anything is written."""
        rows, callers = self._rows, self._callers()
        seen: list[list[Any]] = [[] for _ in rows.keys]
        answers: list[list[Any]] = [[] for _ in rows.keys]

        async def look(item: int) -> None:
            seen[item] = [await self._answer_to(each, each.read(item, {}, answers[item])) for each in callers]

        await _for_each(range(len(rows.keys)), look)
        if self._service.path not in _first_seen:
            _first_seen[self._service.path] = [(self._agreed(*each), answers[each[0]][0]) for each in enumerate(seen)]
        first = _first_seen[self._service.path]
        saved = {key: {"value": value, "answer": answer} for key, (value, answer) in zip(rows.keys, first, strict=True)}
        (self._folder / OLD_VALUES).write_text(redact(json.dumps(saved, indent=1)) + "\n")
        self._old = [value for value, _ in first]
        highest = max((whole(value) or 0 for values in seen for value in values if self._is_ours(value)), default=0)
        spread = 0 if self._service.file.values_from else secrets.randbelow(_ROOM // 2)
        rows.base = max(self._first + spread, highest + 1)
        await self._try_a_write(callers, *first[0])
        rows.first_values = [str(rows.base), *map(plain, self._old[1:])]
        rows.earlier_values = {item: list(map(plain, values)) for item, values in enumerate(seen)}
        return rows

    def before_the_load(self) -> None:
        self._to_restore, self._was_cut_off = dict(enumerate(self._old)), True

    def after_the_load(self, unanswered: Collection[int]) -> None:
        self._unanswered, self._was_cut_off = unanswered, False

    async def give_back(self) -> list[str]:
        """What went wrong with that. On any event loop."""
        if self._to_restore and (self._commits_later or self._was_cut_off or self._unanswered):
            await asyncio.sleep(self._seconds_to_commit)  # a write that is under way would come after the old value
        callers, wanted = self._callers(), self._to_restore
        failed = await self._restore(callers, wanted)
        written = [item for item in wanted if item not in failed and wanted[item] is self._old[item]]
        differing = await self._not_showing(callers, written)
        problems = {
            "these keys did not get their old values back": failed,
            "after their old values were written back, these keys do not show them": differing,
            "a write that was never answered may yet overwrite": self._unanswered,
        }
        return [f"{what}: {self._listed(items)}; see {OLD_VALUES}" for what, items in problems.items() if items]

    async def _try_a_write(self, callers: list[Caller], old: Any, old_answer: Any) -> None:
        """Until a read has shown a written number, it is not known that `old` is the value of what writes change."""
        number, caller, answers = self._rows.base, callers[0], list[Any]()
        self._to_restore = {0: old}
        try:
            self._commits_later = await self._answer_to(caller, caller.write(0, number, {})) == _ACCEPTED
        except BadInput as error:
            if getattr(error.__context__, "status", 500) < 500:  # refused, so nothing has changed
                self._to_restore = {}
            raise
        deadline = time.monotonic() + self._seconds_to_show
        while whole(shown := await self._answer_to(caller, caller.read(0, {}, answers))) != number:
            self._commits_later = True  # or its cache is slow, which looks the same
            if time.monotonic() > deadline:
                raise BadInput(self._what_went_wrong(shown, answers[-1], old, old_answer))
            await asyncio.sleep(0.05)

    def _what_went_wrong(self, shown: Any, answer: Any, old: Any, old_answer: Any) -> str:
        """It also decides what, if anything, can be put back."""
        number, before = self._rows.base, dict(_leaves(old_answer))
        places = [path for path, value in _leaves(answer) if whole(value) == number and path in before]
        if places:
            self._to_restore, advice = (
                {0: before[places[0]]},
                f"It shows at {places[0]}; is that what read.value means?",
            )
        elif shown == old:
            advice = "Check write and read.value. If its cache keeps a value for longer than that, set ttl."
        else:
            self._to_restore, advice = {}, f"Reads must show the written number. Restore that row from {OLD_VALUES}."
        return (
            f"{self._service.name}: {number} was written to key {self._rows.keys[0]}, and after "
            f"{self._seconds_to_show:g} s a read shows {shown!r:.60}. {advice}"
        )

    async def _restore(self, callers: list[Caller], wanted: dict[int, Any]) -> list[int]:
        """Returns the items for which it failed. It gives up on a service that is down."""
        failed: list[int] = []

        async def restore(item: int) -> None:
            for attempt in range(_TRIES * len(callers) if len(failed) < 3 * _AT_ONCE else 0):
                caller = callers[(item + attempt) % len(callers)]
                with contextlib.suppress(BadInput):
                    await self._answer_to(caller, caller.write(item, wanted[item], {}))
                    return
            failed.append(item)

        await _for_each(wanted, restore)
        return failed

    async def _not_showing(self, callers: list[Caller], items: list[int]) -> set[int]:
        """Those whose old value no read shows, even once caches have had their time."""
        waiting, deadline = set(items), time.monotonic() + self._seconds_to_show

        async def look(item: int) -> None:
            with contextlib.suppress(BadInput):
                if plain(await self._answer_to(callers[0], callers[0].read(item, {}))) == plain(self._old[item]):
                    waiting.remove(item)

        while waiting:
            is_last = time.monotonic() > deadline
            await _for_each(list(waiting), look)
            if is_last:
                break
            await asyncio.sleep(0.2 if waiting else 0)
        return waiting

    def _callers(self) -> list[Caller]:
        return [Caller(self._service.file, self._rows, url) for url in self._service.urls]

    def _listed(self, items: Collection[int]) -> str:
        more = f" and {len(items) - 20:,} more" if len(items) > 20 else ""
        return ", ".join(self._rows.keys[item] for item in sorted(items)[:20]) + more

    def _is_ours(self, value: Any) -> bool:
        return self._first <= (whole(value) or 0) < self._first + _ROOM

    def _agreed(self, item: int, values: list[Any]) -> Any:
        """The service is the only witness of the old value, so a doubtful one is refused."""
        name, key = self._service.name, self._rows.keys[item]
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
            what = f"{str(error) or 'no answer'}{advice_on_a_write(error) if self._to_restore else ''}"
            raise BadInput(f"{self._service.name}: {caller.client.url}: {what}") from None


def _leaves(content: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict):
        for name, part in content.items():
            yield from _leaves(part, f"{path}.{name}" if path else name)
    elif isinstance(content, list):
        for place, part in enumerate(content):
            yield from _leaves(part, f"{path}[{place}]")
    else:
        yield path, content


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
