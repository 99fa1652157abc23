"""Depth-first search over schedules. Orders that lead to the same state are followed once and counted every time."""

import asyncio
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.catalog.specs import Spec
from harness.races.choices import FINISH, Choice, possible
from harness.races.scenarios import Scenario
from harness.races.stage import PATIENCE_SECONDS, RAISED, CannotExplore, HasMemory, Stage
from harness.races.steps import Step
from harness.races.world import World
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

MAX_REPLAYS = 20_000  # for each scenario
MAX_STEPS = 100
SAFE, FOR_A_WHILE, STUCK, NOT_EXHAUSTED = "safe", "stale for a while", "stuck", "not exhausted"
_LATER_READER = 8
Path = tuple[Choice, ...]


class Tally(NamedTuple):
    schedules: int = 0
    violations: int = 0
    stuck: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


@dataclass
class Race:
    verdict: str
    fault: str
    warm: bool
    pause: float  # in seconds: the least that some operation must last for any race of this kind
    steps: list[Step]


@dataclass
class Finding:
    strategy: str
    scenario: str
    cold: Tally = field(default_factory=Tally)
    warm: Tally = field(default_factory=Tally)
    limits: list[str] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    @property
    def tally(self) -> Tally:
        return self.cold.plus(self.warm)

    @property
    def raised(self) -> bool:
        return any(limit.startswith(RAISED) for limit in self.limits)

    @property
    def verdict(self) -> str:
        verdicts = {race.verdict for race in self.races}
        return STUCK if STUCK in verdicts else FOR_A_WHILE if verdicts else NOT_EXHAUSTED if self.limits else SAFE


async def explore(
    spec: Spec, workload: Workload, addresses: Addresses, scenario: Scenario, prune: bool = True
) -> Finding:
    stage, finding = Stage(spec, workload, addresses), Finding(spec.name, scenario.name)
    search = _Search(stage, scenario, finding, prune)
    try:
        async with stage.set_up():
            try:
                await search.run()
            except HasMemory:
                stage.shares_nodes = True
                await search.run()
    except CannotExplore as reason:
        stage.limits.add(str(reason))
    except TimeoutError:
        stage.limits.add("a step waited for a lock or an event that never came")
    except (Exception, SystemExit) as error:
        stage.note_error(error)
    finding.limits = sorted(stage.limits)
    search.conclude()
    return finding


class _Search:
    def __init__(self, stage: Stage, scenario: Scenario, finding: Finding, prune: bool) -> None:
        self._stage, self._scenario, self._finding, self._prune = stage, scenario, finding, prune
        self._judged_on = "never_stale" if scenario.session_of is None else "read_your_writes"
        self._races: dict[tuple[str, str], Race] = {}
        self._least_effort: dict[str, tuple[float, int]] = {}
        self._violated: set[str] = set()
        self._world = World(stage, scenario)
        self._at: Path | None = None
        self._replays = 0

    async def run(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS) as self._patience:
                for self._warm in (False, True):
                    self._tallies: dict[Hashable, Tally] = {}
                    self._views: dict[Hashable, bool] = {}
                    self._at = None
                    await self._go_to(())
                    setattr(self._finding, "warm" if self._warm else "cold", await self._visit(()))
        finally:
            await self._world.end()

    def conclude(self) -> None:
        races = sorted(self._races.values(), key=lambda race: (race.verdict != STUCK, race.pause, len(race.steps)))
        # Where a fault adds something, the races that need none belong to the plain scenario.
        self._finding.races = [race for race in races if race.fault or race.verdict not in self._faulted_verdicts()]
        conditions = {self._scenario.condition} if self._scenario.condition else set()
        promises = self._stage.spec.describe(self._stage.workload).promises
        self._finding.broken = [
            f"its promise: {promise}"
            for promise in promises
            if promise.covers(conditions) and promise.guarantee in self._violated
        ] + ["the rule that a read returns a committed value of its key"] * ("wrong_value" in self._violated)

    def _faulted_verdicts(self) -> set[str]:
        return {verdict for verdict, fault in self._races if fault}

    async def _visit(self, path: Path) -> Tally:
        """The world is at `path` on entry."""
        state = self._world.state() if self._prune else path
        if state in self._tallies:
            return self._tallies[state]
        if len(path) > MAX_STEPS:
            raise CannotExplore(f"a schedule is longer than the bound of {MAX_STEPS} steps")
        choices, view, tally = possible(self._world), self._world.view(), Tally()
        if view is not None and (not self._prune or view not in self._views) and FINISH not in choices:
            self._views[view] = await self._probe(keep=False)
        exposed = FINISH not in choices and self._views.get(view, False)
        kind, effort = self._world.fault, (self._world.pause, len(path))
        for choice in choices:
            await self._go_to(path)
            if choice == FINISH:
                tally = tally.plus(await self._finish())
            elif await self._take(choice):
                self._at = (*path, choice)
                tally = tally.plus(await self._visit(self._at))
        if exposed and not tally.stuck and effort < self._least_effort.get(kind, (math.inf, math.inf)):
            self._least_effort[kind] = effort  # only now is it known that every continuation heals
            await self._go_to(path)
            await self._probe(keep=True)
        self._tallies[state] = tally._replace(violations=tally.schedules) if exposed else tally
        return self._tallies[state]

    async def _take(self, choice: Choice) -> bool:
        self._at = None
        return await self._world.take(*choice)

    async def _go_to(self, path: Path) -> None:
        if self._at == path:
            return
        self._replays += 1
        if self._replays > MAX_REPLAYS:
            raise CannotExplore(f"it needs more than the bound of {MAX_REPLAYS:,} replays")
        self._patience.reschedule(asyncio.get_running_loop().time() + PATIENCE_SECONDS)
        await self._world.end()
        self._world = World(self._stage, self._scenario)
        await self._world.begin(self._warm)
        for choice in path:
            if choice not in possible(self._world) or not await self._take(choice):
                raise CannotExplore("it behaves differently each time; does it keep state outside its object?")
        self._at = path

    async def _probe(self, keep: bool) -> bool:
        """Whether a read that came now, in the midst of it all, would be stale."""
        self._at = None
        await self._read_later("newcomer")
        return self._note(FOR_A_WHILE if keep else None, only="later reader")

    async def _finish(self) -> Tally:
        self._at = None
        self._world.check_all_ended()
        await self._read_later("reader")  # that node may have a cache of its own
        if not self._note(STUCK, only="later reader"):
            return Tally(1, self._note(FOR_A_WHILE), 0)
        await self._world.expire_all()
        await self._world.read_alone("after the TTL", "newcomer", _LATER_READER)
        if "after the TTL" in self._world.ledger.accused().never_stale:
            self._violated.add("age_within_ttl")
        return Tally(1, 1, 1)

    async def _read_later(self, node: str) -> None:
        user = self._scenario.session_of
        await self._world.read_alone("later reader", node, _LATER_READER if user is None else user)

    def _note(self, verdict: str | None, only: str | None = None) -> bool:
        """Whether the schedule so far has a violation; the simplest one of each kind is kept."""
        world, accused = self._world, self._world.ledger.accused()._asdict()
        self._violated |= {kind for kind, names in accused.items() if names}
        culprits = [name for name in accused[self._judged_on] + accused["wrong_value"] if only in (None, name)]
        if culprits and verdict:
            best, steps = self._races.get((verdict, world.fault)), world.steps()
            if best is None or (world.pause, len(steps)) < (best.pause, len(best.steps)):
                marked = [
                    step._replace(text=f"{step.text}: {'WRONG' if step.actor in accused['wrong_value'] else 'STALE'}")
                    if step.actor in culprits and step.text.startswith("returns")
                    else step
                    for step in steps
                ]
                self._races[verdict, world.fault] = Race(verdict, world.fault, self._warm, world.pause, marked)
        return bool(culprits)
