"""Depth-first search over schedules. Orders that lead to the same state are followed once and counted every time."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from datetime import timedelta

from harness.catalog.specs import Spec
from harness.races import assumptions, later_reads, moves, nodes, outlook, senses
from harness.races.choices import Choice
from harness.races.database import note_unexplored
from harness.races.evidence import Evidence
from harness.races.findings import FOR_A_WHILE, OUT_OF_TIME, PLAIN_HOOKS, STUCK, Finding, Race, Tally
from harness.races.forecasts import Forecasts, Outcome, Sketch
from harness.races.habits import Blocked, CannotExplore, Habits, NewHabit
from harness.races.outlook import Outlook, Standing
from harness.races.picks import Picked
from harness.races.scenarios import Scenario
from harness.races.stage import Stage
from harness.races.world import World
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

MAX_REPLAYS = 40_000  # for each scenario
MAX_REPLAYS_ONCE_STUCK = 3000
MAX_STEPS = 200
PATIENCE_SECONDS = 10  # for one replay
_ANOTHER_DAY_US = 1_234_567_891_234

Path = tuple[tuple[Choice, Picked], ...]
_BEGIN, _OUTWAIT = Choice("begin"), Choice("outwait")


@dataclass
class _Point:
    """In a schedule. The world need never have been there."""

    path: Path
    sketch: Sketch | None = None  # unless the search is a full one
    told: int = 0  # the length of its story
    outline: Hashable = None  # of its story, once the world has been there


async def explore(
    spec: Spec, workload: Workload, addresses: Addresses, scenario: Scenario, prune: bool = True, seconds: float = 3600
) -> Finding:
    stage, finding, habits = Stage(spec, workload, addresses, scenario), Finding(spec.name, scenario.name), Habits()
    deadline, search = time.monotonic() + seconds, None
    try:
        if spec.is_synchronous:
            raise CannotExplore(PLAIN_HOOKS)
        async with stage.set_up():
            for statement in stage.set_up_statements:
                note_unexplored(statement, habits)
            with senses.replaced():
                while True:
                    search = _Search(stage, scenario, habits, prune, deadline)
                    if await search.run(finding):
                        break
    except CannotExplore as reason:
        habits.limits.add(str(reason))
    except TimeoutError:
        habits.limits.add("a step waited for a lock or an event that never came")
    except (Exception, SystemExit) as error:
        habits.note_error(error)
    finding.limits = sorted(habits.limits)
    if search:
        search.evidence.conclude(finding, spec.describe(workload).promises)
    return finding


class _Search:
    def __init__(self, stage: Stage, scenario: Scenario, habits: Habits, prune: bool, deadline: float) -> None:
        self.evidence = Evidence(scenario, stage.workload.timeout.total_seconds())
        self._stage, self._scenario, self._habits = stage, scenario, habits
        self._prune, self._deadline = prune, deadline
        self._world = World(stage, scenario, habits)
        self._at: Path | None = None
        self._replays = self._shift_us = 0
        self._sent: set[str] = set()

    async def run(self, finding: Finding) -> bool:
        """False if it has to begin again."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS) as self._patience:
                finding.cold, finding.warm = await self._on_each_placement()
                await self._check_that_time_stays_private()
                await self._check_assumptions()
        except NewHabit:
            finding.cold = finding.warm = Tally()
            return False
        finally:
            self._world.end()
        return True

    async def _on_each_placement(self) -> tuple[Tally, Tally]:
        """From a cold cache, and from a warm one."""
        self._placed = self._scenario
        self._stage.forget_prints()
        cold, warm = await self._from_each_start()
        if self._habits.remembers and not self.evidence.has_the_worst and (shared := self._scenario.sharing_a_node):
            self._placed = shared
            self._stage.forget_prints()
            more_cold, more_warm = await self._from_each_start()
            return cold.plus(more_cold), warm.plus(more_warm)
        return cold, warm

    async def _from_each_start(self) -> tuple[Tally, Tally]:
        warm, cold = await self._from(timedelta()), await self._from(None)  # the quicker one first
        # Where readers share a node, one of them fills Redis for the other.
        if self._habits.remembers and self._placed.has_a_lone_reader:
            warm = warm.plus(await self._from(timedelta(), elsewhere=True))
        # Such as a read that renews an entry which is about to lapse.
        if self._habits.reads_ages or self._habits.reads_ttls:
            ttl = self._stage.workload.ttl
            for left in sorted({ttl / 2, timedelta(seconds=1), timedelta(milliseconds=10)}, reverse=True):
                warm = warm.plus(await self._from(ttl - left)) if left < ttl else warm
        return cold, warm

    async def _from(self, age: timedelta | None, elsewhere: bool = False) -> Tally:
        self._age, self._elsewhere, self._at, tally = age, elsewhere, None, Tally()
        self._tallies: dict[Hashable, Tally] = {}
        self._views: dict[Hashable, Race | None] = {}
        self._forecasts = Forecasts()
        async for path in self._ways(_Point(()), _BEGIN):
            tally = tally.plus(await self._visit(self._here(path)))
        return tally

    async def _check_that_time_stays_private(self) -> None:
        """If the servers are told the same on another day, no reading reaches anyone who could compare it."""
        if self._habits.reads_clock and not self._habits.shares_time:
            today, self._shift_us = set(self._sent), _ANOTHER_DAY_US
            await self._on_each_placement()
            if self._sent != today:
                self._habits.learn("shares_time")
                self._habits.check()

    async def _check_assumptions(self) -> None:
        self._stage.forget_prints()
        await assumptions.nothing_outlives_a_schedule(self._cold_world)
        if self.evidence.has_the_worst:
            return
        if self._habits.draws_unwatched:
            await assumptions.unwatched_draws_decide_nothing(self._cold_world)
        await assumptions.repeated_reads_change_nothing(self._cold_world)
        await assumptions.repeated_writes_change_nothing(self._cold_world)
        await assumptions.more_digits_change_nothing(self._cold_world)
        if self._habits.reads_clock:
            await assumptions.the_time_of_day_decides_nothing(self._cold_world)
        async with self._stage.with_products(assumptions.MANY_PRODUCTS):
            await assumptions.all_keys_are_treated_alike(self._cold_world)

    async def _cold_world(self, salt: int = 0, shift_us: int = 0) -> World:
        self._count_replay()
        self._world.end()
        self._world, self._at = World(self._stage, self._scenario, self._habits, shift_us, salt), None
        await moves.begin(self._world, None)
        return self._world

    async def _visit(self, point: _Point) -> Tally:
        state = self._forecasts.state(point.sketch) if point.sketch else point.path
        if state in self._tallies:
            return self._tallies[state]
        if len(point.path) > MAX_STEPS:
            raise CannotExplore(f"a schedule is longer than the bound of {MAX_STEPS} steps")
        self._check_the_time()
        ahead = await self._outlook(point)
        is_over = ahead.standing.is_over
        exposure = await self._probe(point, ahead) if ahead.steps or not is_over else None
        tally = await self._through(point, ahead.steps)
        if not tally.schedules:
            tally = await self._finish(point) if is_over else await self._through(point, [_OUTWAIT])
        if not tally.schedules:
            self._habits.limits.add("an operation waits for something that never comes")
        tally = tally.plus(await self._through(point, ahead.mishaps))
        if exposure and not tally.stuck:  # only now is it known that every continuation heals
            await self._keep_if_simpler(point, ahead.standing, exposure)
        self._tallies[state] = tally._replace(violations=tally.schedules) if exposure else tally
        return self._tallies[state]

    async def _outlook(self, point: _Point) -> Outlook:
        if point.sketch and not self._habits.defies_forecasts and (known := self._forecasts.outlook(point.sketch)):
            return known
        await self._go_to(point)
        seen = outlook.of(self._world)
        self._expect(not point.sketch or self._forecasts.note_outlook(point.sketch, self._world, seen))
        return seen

    async def _through(self, point: _Point, possible: list[Choice]) -> Tally:
        """Each choice with each outcome of the decisions inside it."""
        tally, sketch = Tally(), None if self._habits.defies_forecasts else point.sketch
        for choice in possible:
            untried: list[Picked] = [()]
            while untried:
                picked = untried.pop(0)
                if known := sketch and self._forecasts.outcome(sketch, choice, picked):
                    path, others = (*point.path, (choice, picked)), known.others
                    following = known.sketch and _Point(path, known.sketch, point.told + known.told)
                else:
                    following, others = await self._find_out(point, choice, picked)
                untried += others
                if following:
                    tally = tally.plus(await self._visit(following))
        return tally

    async def _find_out(self, point: _Point, choice: Choice, picked: Picked) -> tuple[_Point | None, list[Picked]]:
        await self._go_to(point)
        with self._world.gathering_news() as news:
            path = await self._try(point, choice, picked)
        following, others = self._here(path) if path else None, self._world.picks.others()
        if point.sketch:
            seen = (
                Outcome(following.sketch, others, following.told - point.told) if following else Outcome(None, others)
            )
            self._expect(self._forecasts.note_outcome(point.sketch, choice, picked, seen, tuple(news) or None))
        return following, others

    async def _ways(self, point: _Point, choice: Choice) -> AsyncIterator[Path]:
        """The same without forecasts. The world is at each path that it gives."""
        untried: list[Picked] = [()]
        while untried:
            await self._go_to(point)
            path = await self._try(point, choice, untried.pop(0))
            untried += self._world.picks.others()
            if path:
                yield path

    async def _try(self, point: _Point, choice: Choice, picked: Picked) -> Path | None:
        """A step on new ground, from a point where the world is."""
        self._at, self._world.is_on_new_ground = None, True
        try:
            exists = await self._take(choice, picked)
        except Blocked:
            if choice.action in ("begin", "finish"):
                raise
            exists = False
        nodes.check_habits(self._world)
        self._sent.update(self._world.traffic.sent)
        self._at = (*point.path, (choice, picked)) if exists else None
        return self._at

    def _here(self, path: Path) -> _Point:
        story = self._world.story
        return _Point(path, self._forecasts.sketch(self._world) if self._prune else None, len(story), story.outline)

    def _expect(self, is_as_forecast: bool) -> None:
        """Otherwise the search begins again, and takes every step."""
        if not is_as_forecast and self._prune:
            self._habits.learn("defies_forecasts")
            self._habits.check()

    async def _take(self, choice: Choice, picked: Picked) -> bool:
        world = self._world
        world.picks.prescribe(picked)
        match choice.action:
            case "begin":
                await moves.begin(world, self._age, self._elsewhere)
            case "probe":
                self._was_alone = await later_reads.read(world, choice.who, choice.which)
            case "finish":
                self._stuck_read = await later_reads.read_everywhere(world, self.evidence)
            case _:
                return await moves.take(world, choice)
        return True

    async def _go_to(self, point: _Point) -> None:
        if self._at == point.path:
            return
        at, self._at = self._at, None
        if at is None or at != point.path[: len(at)]:
            self._count_replay()
            self._world.end()
            at, self._world = (), World(self._stage, self._placed, self._habits, self._shift_us)
        try:
            is_same = all([await self._take(*step) for step in point.path[len(at) :]])
        except (IndexError, KeyError, AssertionError, Blocked):
            is_same = False
        if point.path and point.outline is None:
            self._expect(is_same and self._forecasts.sketch(self._world) == point.sketch)
        elif not is_same or point.outline not in (None, self._world.story.outline):
            raise CannotExplore("it behaves differently each time; does it keep state outside its modules?")
        self._at, point.outline = point.path, self._world.story.outline

    def _count_replay(self) -> None:
        self._replays += 1
        bound = MAX_REPLAYS_ONCE_STUCK if self._prune and self.evidence.has_the_worst else MAX_REPLAYS
        if self._replays > bound:
            raise CannotExplore(f"it needs more than the bound of {bound:,} replays")
        self._check_the_time()

    def _check_the_time(self) -> None:
        if (now := time.monotonic()) > self._deadline:
            raise CannotExplore(OUT_OF_TIME)
        if now + PATIENCE_SECONDS > (self._patience.when() or 0) + 1:
            self._patience.reschedule(now + PATIENCE_SECONDS)

    @property
    def _age_seconds(self) -> float | None:
        return None if self._age is None else self._age.total_seconds()

    async def _probe(self, point: _Point, ahead: Outlook) -> Choice | None:
        """A read that would be stale if it came now, in the midst of it all."""
        for probe in ahead.standing.probes:
            view = ahead.views[probe]
            if self._prune and view in self._views:
                race = self._views[view]
            else:
                race, was_alone = await self._read_now(point, probe)
                if was_alone:
                    self._views[view] = race
            if race:
                return probe
        return None

    async def _read_now(self, point: _Point, probe: Choice) -> tuple[Race | None, bool]:
        race, was_alone, could_read = None, True, False
        async for _ in self._ways(point, probe):
            was_alone, could_read = was_alone and self._was_alone, True
            if culprits := self.evidence.culprits(self._world, only=later_reads.LATER_READER):
                race = self.evidence.race(self._world, FOR_A_WHILE, culprits, self._age_seconds)
                self.evidence.breach(self._world, race, set(culprits.values()))
        return race, was_alone and could_read

    async def _keep_if_simpler(self, point: _Point, standing: Standing, probe: Choice) -> None:
        is_simplest = self.evidence.is_simplest_so_far(standing.fault, (standing.pause, point.told))
        if is_simplest and (race := (await self._read_now(point, probe))[0]):
            self.evidence.keep(race)

    async def _finish(self, point: _Point) -> Tally:
        tally = Tally()
        async for _ in self._ways(point, Choice("finish")):
            world, stuck, self._at = self._world, self._stuck_read, None
            culprits = self.evidence.culprits(world, only=stuck.name if stuck else None)
            tally = tally.plus(Tally(1, bool(culprits), bool(stuck)))
            if culprits:
                race = self.evidence.race(world, STUCK if stuck else FOR_A_WHILE, culprits, self._age_seconds)
                self.evidence.keep(race)
                guarantees = set(self.evidence.culprits(world).values())
                if stuck and await later_reads.outlives_the_ttl(world, stuck):
                    guarantees.add("age_within_ttl")
                self.evidence.breach(world, race, guarantees)
        return tally
