"""Judging schedules as they end, and keeping the simplest race of each kind."""

import math
from collections.abc import Sequence
from typing import Protocol

from harness.promise import Promise
from harness.races.findings import FOR_A_WHILE, STUCK, Finding, Race
from harness.races.ledger import Accused
from harness.races.scenarios import Scenario
from harness.races.story import Story

WRONG_VALUE = "wrong_value"


class _Judged(Protocol):
    def accused(self) -> Accused: ...


class Played(Protocol):
    """A schedule so far, of a strategy or of a service."""

    story: Story
    scenario: Scenario

    @property
    def ledger(self) -> _Judged: ...


class Evidence:
    def __init__(self, scenario: Scenario, timeout_seconds: float) -> None:
        self._scenario, self._timeout_seconds = scenario, timeout_seconds
        self._guarantee = scenario.guarantee
        self._races: dict[tuple[str, str], Race] = {}
        self._least_effort: dict[str, tuple[float, int]] = {}
        self._breaches: dict[str, Race] = {}  # by guarantee: no breach is reported without its schedule

    @property
    def has_the_worst(self) -> bool:
        """Nothing that is still to be found could change the verdict."""
        return any(race.verdict == STUCK and not race.pause for race in self._races.values())

    def culprits(self, world: Played, only: str | None = None) -> dict[str, str]:
        """The reads that went wrong, each with the guarantee that it broke."""
        accused = world.ledger.accused()
        found = dict.fromkeys(getattr(accused, self._guarantee), self._guarantee)
        found |= dict.fromkeys(accused.wrong_value, WRONG_VALUE)
        return {name: guarantee for name, guarantee in found.items() if only in (None, name)}

    def race(self, world: Played, verdict: str, culprits: dict[str, str], age: float | None) -> Race:
        marks = {name: "WRONG" if broken == WRONG_VALUE else "STALE" for name, broken in culprits.items()}
        steps = [
            step._replace(text=f"{step.text}: {marks[step.actor]}")
            if step.actor in marks and step.text.startswith("returns")
            else step
            for step in world.story.steps()
        ]
        story = world.story
        return Race(verdict, world.scenario.description, story.fault, age, story.pause, story.outlasted, steps)

    def is_simplest_so_far(self, fault: str, effort: tuple[float, int]) -> bool:
        """Among the moments at which a newcomer's read would be stale, with this fault."""
        if is_simplest := effort < self._least_effort.get(fault, (math.inf, math.inf)):
            self._least_effort[fault] = effort
        return is_simplest

    def keep(self, race: Race) -> None:
        best = self._races.get((race.verdict, race.fault))
        if best is None or race.effort < best.effort:
            self._races[race.verdict, race.fault] = race

    def breach(self, world: Played, race: Race, guarantees: set[str]) -> None:
        """An operation that outlasts a TTL beyond the workload's timeout has failed, which no promise covers."""
        if world.story.outlasted_ttl >= self._timeout_seconds:
            guarantees = guarantees & {WRONG_VALUE}
        if "read_your_writes" in guarantees:
            guarantees = guarantees | {"never_stale"}
        for guarantee in guarantees:
            if guarantee not in self._breaches or race.effort < self._breaches[guarantee].effort:
                self._breaches[guarantee] = race

    def conclude(self, finding: Finding, promises: Sequence[Promise]) -> None:
        # Where a fault adds something, the races that need none belong to the plain scenario.
        faulted = [race for race in self._races.values() if race.fault]
        races = [
            race
            for race in self._races.values()
            if race.fault or not any(each.verdict == race.verdict and each.pause <= race.pause for each in faulted)
        ]
        rules = {f"its promise: {each}": each.guarantee for each in promises if each.covers(self._scenario.conditions)}
        rules["the rule that a read returns a committed value of its key"] = WRONG_VALUE
        for rule, guarantee in rules.items():
            if proof := self._breaches.get(guarantee):
                finding.broken.append(rule)
                is_shown = guarantee != WRONG_VALUE and any(race.pause <= proof.pause for race in races)
                races += [] if is_shown or proof in races else [proof]
        if not races and self._breaches:  # the search was cut short before it knew how they end
            races = [min(self._breaches.values(), key=lambda race: race.effort)]
        finding.races = sorted(races, key=lambda race: (race.verdict == FOR_A_WHILE, race.effort))
