"""Depth-first search over a service's schedules. A state is reached by replaying the way there on a fresh row."""

import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import NamedTuple, TypeVar

from harness.races.choices import Choice
from harness.races.evidence import Evidence
from harness.races.findings import FOR_A_WHILE, OUT_OF_TIME, STUCK, Finding, Race, Tally
from harness.races.habits import CannotExplore
from harness.races.later_reads import LATER_READER
from harness.races.scenarios import Scenario
from harness.races.services import later_reads, moves
from harness.races.services.habits import (
    UNREPEATABLE,
    Disturbed,
    Habits,
    LateCall,
    NoSuchStep,
    Unrepeatable,
    WaitedInVain,
)
from harness.races.services.quiet import start_afresh
from harness.races.services.schedule import Schedule
from harness.races.services.site import Site

MAX_REPLAYS_ONCE_STUCK = 600
_ATTEMPTS = 3

Path = tuple[Choice, ...]
Result = TypeVar("Result")


class _Point(NamedTuple):
    path: Path
    state: Hashable
    steps: list[Choice]
    mishaps: list[Choice]
    probes: dict[str, Hashable]
    is_over: bool
    must_go_on: bool
    fault: str
    effort: tuple[float, int]


class Search:
    def __init__(self, site: Site, habits: Habits, scenario: Scenario, deadline: float, prune: bool = True) -> None:
        self.evidence = Evidence(scenario, site.timeout)
        self.replays = 0
        self._site, self._habits, self._scenario, self._deadline, self._prune = site, habits, scenario, deadline, prune
        self._schedule: Schedule | None = None
        self._at: Path | None = None
        self._waits_for_clocks = False
        self._stray: LateCall | None = None  # of the schedule before this one

    async def run(self, finding: Finding) -> None:
        finding.cold, finding.warm = await self._from_each_start()
        if self._habits.readings.matter and not self.evidence.has_the_worst:  # it takes many times as long
            self._waits_for_clocks = True
            finding.cold, finding.warm = await self._from_each_start()
        await self._wind_up()

    async def _from_each_start(self) -> tuple[Tally, Tally]:
        warm, cold = await self._from(moves.WARM), await self._from(moves.COLD)  # the quicker one first
        if self._habits.remembers and self._scenario.has_a_lone_reader:
            warm = warm.plus(await self._from(moves.WARMED_ELSEWHERE))
        for age in self._habits.ages:
            warm = warm.plus(await self._from(moves.WARM, age))
        return cold, warm

    async def _from(self, start: str, age: float = 0) -> Tally:
        self._start, self._at, self._age = start, None, None if start == moves.COLD else age
        self._tallies: dict[Hashable, Tally] = {}
        self._views: dict[Hashable, Race | None] = {}
        self._outlines: dict[Path, Hashable] = {}
        return await self._visit(await self._at_the_end_of((), partial(self._look, ())))

    async def _visit(self, point: _Point) -> Tally:
        if point.state in self._tallies:
            return self._tallies[point.state]
        if len(point.path) > moves.MAX_STEPS:
            raise CannotExplore(f"a schedule is longer than the bound of {moves.MAX_STEPS} steps")
        tally = await self._through(point, point.steps)
        if not tally.schedules and not point.must_go_on:
            finish = self._at_the_end_of(point.path, self._finish) if point.is_over else None
            if not (tally := await (finish or self._through(point, [moves.OUTWAIT]))).schedules:
                raise CannotExplore(moves.NEVER_ENDS)
        exposure = await self._probe(point) if point.steps or not point.is_over else None
        tally = tally.plus(await self._through(point, point.mishaps))
        # Only now is it known that every continuation heals.
        if exposure and not tally.stuck and self.evidence.is_simplest_so_far(point.fault, point.effort):
            race, _ = await self._at_the_end_of(point.path, partial(self._read_now, exposure))
            if not race:
                raise Unrepeatable(UNREPEATABLE)
            self.evidence.keep(race)
        self._tallies[point.state] = tally._replace(violations=tally.schedules) if exposure else tally
        return self._tallies[point.state]

    async def _through(self, point: _Point, possible: list[Choice]) -> Tally:
        tally = Tally()
        for path in ((*point.path, choice) for choice in possible):
            try:
                following = await self._at_the_end_of(path, partial(self._look, path))
            except NoSuchStep:
                continue
            tally = tally.plus(await self._visit(following))
        return tally

    async def _look(self, path: Path, schedule: Schedule) -> _Point:
        steps, story = moves.steps(schedule), schedule.story
        point = _Point(
            path, schedule.state() if self._prune else path, steps, await moves.mishaps(schedule, steps),
            later_reads.probes(schedule), not schedule.ledger.under_way(), bool(schedule.going_on),
            story.fault, (story.pause, len(story)),
        )  # fmt: skip
        self._at = path
        return point

    async def _probe(self, point: _Point) -> str | None:
        """A node on which a read would be stale if it came now, in the midst of it all."""
        for node, view in point.probes.items():
            if self._prune and view in self._views:
                race = self._views[view]
            else:
                race, was_alone = await self._at_the_end_of(point.path, partial(self._read_now, node))
                if was_alone:
                    self._views[view] = race
            if race:
                return node
        return None

    async def _read_now(self, node: str, schedule: Schedule) -> tuple[Race | None, bool]:
        race, was_alone = None, await later_reads.read(schedule, node)
        await schedule.check()
        if culprits := self.evidence.culprits(schedule, only=LATER_READER):
            race = self.evidence.race(schedule, FOR_A_WHILE, culprits, self._age)
            self.evidence.breach(schedule, race, set(culprits.values()))
        return race, was_alone

    async def _finish(self, schedule: Schedule) -> Tally:
        if schedule.ledger.has_lost_a_write():
            raise CannotExplore("a write was answered with success, and never committed")
        stuck = await later_reads.read_everywhere(schedule, self.evidence)
        await schedule.check()
        if culprits := self.evidence.culprits(schedule, only=stuck):
            race = self.evidence.race(schedule, STUCK if stuck else FOR_A_WHILE, culprits, self._age)
            self.evidence.keep(race)
            self.evidence.breach(schedule, race, set(self.evidence.culprits(schedule).values()))
        return Tally(1, bool(culprits), bool(stuck))

    async def _at_the_end_of(self, path: Path, act: Callable[[Schedule], Awaitable[Result]]) -> Result:
        attempts = 1
        while True:
            try:
                schedule = await self._go_to(path)
                # What a node does for the first time could be a timer's call, left from another schedule.
                while schedule.has_news:
                    self._at = None
                    schedule = await self._go_to(path)
                return await act(schedule)
            except Disturbed as reason:
                attempts += not isinstance(reason, WaitedInVain)
                if attempts > _ATTEMPTS:
                    raise
                self._schedule = self._at = None
                self._outlines.pop(path, None)
                await start_afresh(self._site, self._habits)

    async def _go_to(self, path: Path) -> Schedule:
        at, self._at = self._at, None
        if time.monotonic() > self._deadline:
            raise CannotExplore(OUT_OF_TIME)
        if not self._schedule or at is None or at != path[: len(at)]:
            self._count_replay()
            await self._wind_up()
            at, self._schedule = (
                (),
                await moves.begin(self._site, self._habits, self._scenario, self._start, self._age or 0),
            )
            self._schedule.waits_for_clocks = self._waits_for_clocks
            await self._compare(self._schedule, ())
        schedule = self._schedule
        for length in range(len(at) + 1, len(path) + 1):
            if path[length - 1].action == "persist" and path[length - 1] not in moves.steps(schedule):
                raise NoSuchStep  # its loop has since been found to be endless
            await moves.take(schedule, path[length - 1])
            await self._compare(schedule, path[:length])
        return schedule

    async def _compare(self, schedule: Schedule, path: Path) -> None:
        outline = schedule.outline, tuple((len(actor.calls), len(actor.arrivals)) for actor in schedule.alive())
        if self._outlines.setdefault(path, outline) != outline:
            await schedule.check()
            raise schedule.stray or self._stray or Unrepeatable(UNREPEATABLE)

    async def _wind_up(self) -> None:
        schedule, self._schedule = self._schedule, None
        if schedule:
            self._stray = schedule.stray
            await moves.wind_up(schedule)

    def _count_replay(self) -> None:
        self.replays += 1
        if self.replays > MAX_REPLAYS_ONCE_STUCK and self._prune and self.evidence.has_the_worst:
            raise CannotExplore(f"it needs more than the bound of {MAX_REPLAYS_ONCE_STUCK:,} replays")
