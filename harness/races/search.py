"""Depth-first search over schedules. Orders that lead to the same state are followed once and counted every time."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from datetime import timedelta

from harness.catalog.specs import Spec
from harness.races import assumptions, choices, later_reads, moves, nodes, senses
from harness.races.choices import Choice
from harness.races.database import note_unexplored
from harness.races.evidence import Evidence
from harness.races.findings import FOR_A_WHILE, OUT_OF_TIME, STUCK, Finding, Race, Tally
from harness.races.habits import Blocked, CannotExplore, Habits, NewHabit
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


async def explore(
    spec: Spec, workload: Workload, addresses: Addresses, scenario: Scenario, prune: bool = True, seconds: float = 3600
) -> Finding:
    stage, finding, habits = Stage(spec, workload, addresses, scenario), Finding(spec.name, scenario.name), Habits()
    deadline, search = time.monotonic() + seconds, None
    try:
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
        stage.prints.clear()
        self.evidence = Evidence(scenario, stage.workload.timeout.total_seconds())
        self._stage, self._scenario, self._habits = stage, scenario, habits
        self._prune, self._deadline = prune, deadline
        self._world = World(stage, scenario, habits)
        self._at: Path | None = None
        self._outlines: dict[Path, Hashable] = {}  # of the schedules that lead to the present one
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
        cold, warm = await self._from_each_start()
        if self._habits.remembers and not self.evidence.has_the_worst and (shared := self._scenario.sharing_a_node):
            self._placed = shared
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
        async for path in self._ways((), _BEGIN):
            tally = tally.plus(await self._visit(path))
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

    async def _visit(self, path: Path) -> Tally:
        """The world is at `path` on entry."""
        world = self._world
        state = world.state() if self._prune else path
        if state in self._tallies:
            return self._tallies[state]
        if len(path) > MAX_STEPS:
            raise CannotExplore(f"a schedule is longer than the bound of {MAX_STEPS} steps")
        self._outlines[path] = world.story.outline
        steps = choices.steps(world)
        mishaps, is_over = choices.mishaps(world, steps), not world.ledger.under_way()
        exposure = await self._probe(path) if steps or not is_over else None
        tally = await self._through(path, steps)
        if not tally.schedules:
            tally = await self._finish(path) if is_over else await self._through(path, [_OUTWAIT])
        if not tally.schedules:
            self._habits.limits.add("an operation waits for something that never comes")
        tally = tally.plus(await self._through(path, mishaps))
        if exposure and not tally.stuck:  # only now is it known that every continuation heals
            await self._keep_if_simpler(path, exposure)
        del self._outlines[path]
        self._tallies[state] = tally._replace(violations=tally.schedules) if exposure else tally
        return self._tallies[state]

    async def _through(self, path: Path, possible: list[Choice]) -> Tally:
        tally = Tally()
        for choice in possible:
            async for longer in self._ways(path, choice):
                tally = tally.plus(await self._visit(longer))
        return tally

    async def _ways(self, path: Path, choice: Choice) -> AsyncIterator[Path]:
        """The choice with each outcome of the decisions inside it. The world is at each path that it gives."""
        untried: list[Picked] = [()]
        while untried:
            picked = untried.pop(0)
            await self._go_to(path)
            self._at, self._world.is_on_new_ground = None, True
            try:
                exists = await self._take(choice, picked)
            except Blocked:
                if choice.action in ("begin", "finish"):
                    raise
                exists = False
            untried += self._world.picks.others()
            nodes.check_habits(self._world)
            self._sent.update(self._world.traffic.sent)
            if exists:
                self._at = (*path, (choice, picked))
                yield self._at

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

    async def _go_to(self, path: Path) -> None:
        if self._at == path:
            return
        self._count_replay()
        self._world.end()
        self._world = World(self._stage, self._placed, self._habits, self._shift_us)
        try:
            is_same = all([await self._take(*step) for step in path])
        except (IndexError, KeyError, AssertionError):
            is_same = False
        if not is_same or self._world.story.outline != self._outlines.get(path, self._world.story.outline):
            raise CannotExplore("it behaves differently each time; does it keep state outside its modules?")
        self._at = path

    def _count_replay(self) -> None:
        self._replays += 1
        bound = MAX_REPLAYS_ONCE_STUCK if self._prune and self.evidence.has_the_worst else MAX_REPLAYS
        if self._replays > bound:
            raise CannotExplore(f"it needs more than the bound of {bound:,} replays")
        if time.monotonic() > self._deadline:
            raise CannotExplore(OUT_OF_TIME)
        self._patience.reschedule(asyncio.get_running_loop().time() + PATIENCE_SECONDS)

    @property
    def _age_seconds(self) -> float | None:
        return None if self._age is None else self._age.total_seconds()

    async def _probe(self, path: Path) -> tuple[Choice, tuple[float, int], str] | None:
        """A read that would be stale if it came now, in the midst of it all; and how simple a race that makes."""
        story = self._world.story
        effort, fault = (story.pause, len(story)), story.fault
        for probe, view in [
            (probe, self._world.view(probe.who, probe.which)) for probe in later_reads.probes(self._world)
        ]:
            view = view, story.outlasted_ttl
            if self._prune and view in self._views:
                race = self._views[view]
            else:
                race, was_alone = await self._read_now(path, probe)
                if was_alone:
                    self._views[view] = race
            if race:
                return probe, effort, fault
        return None

    async def _read_now(self, path: Path, probe: Choice) -> tuple[Race | None, bool]:
        race, was_alone, could_read = None, True, False
        async for _ in self._ways(path, probe):
            was_alone, could_read = was_alone and self._was_alone, True
            if culprits := self.evidence.culprits(self._world, only=later_reads.LATER_READER):
                race = self.evidence.race(self._world, FOR_A_WHILE, culprits, self._age_seconds)
                self.evidence.breach(self._world, race, set(culprits.values()))
        return race, was_alone and could_read

    async def _keep_if_simpler(self, path: Path, exposure: tuple[Choice, tuple[float, int], str]) -> None:
        probe, effort, fault = exposure
        if self.evidence.is_simplest_so_far(fault, effort) and (race := (await self._read_now(path, probe))[0]):
            self.evidence.keep(race)

    async def _finish(self, path: Path) -> Tally:
        tally = Tally()
        async for _ in self._ways(path, Choice("finish")):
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
