"""All scenarios of one service, on one set of nodes. No verdict stands until its timers have had their time."""

import asyncio
import time
from collections.abc import Callable, Sequence

from harness.model.kinds import READ, WRITE
from harness.races.findings import FOR_A_WHILE, OUT_OF_TIME, STUCK, Finding
from harness.races.habits import CannotExplore, NewHabit
from harness.races.scenarios import Scenario
from harness.races.services import calls, rehearsal
from harness.races.services.habits import Habits, LateCall, Unrepeatable
from harness.races.services.quiet import start_afresh
from harness.races.services.schedule import nodes_of
from harness.races.services.search import Search
from harness.races.services.site import Site
from harness.seam.commands import SCRIPTS

_LEAST_PATIENCE, _FIRST_GUESS, _MARGIN = 0.05, 0.25, 1.2
_MOST_BEGINNINGS = 20
_POLLS = "it makes calls with no request, on the database or on keys that requests use, and those cannot be held"


class Exploration:
    def __init__(self, site: Site, delay_seconds: float, show: Callable[[str], None], prune: bool = True) -> None:
        """`delay_seconds` is how long after its answer a write has been seen to make a call."""
        patience = {WRITE: _LEAST_PATIENCE + _MARGIN * delay_seconds} if delay_seconds > 0.002 else {}
        self._site, self._show, self._prune = site, show, prune
        self._habits = Habits(patience=dict(patience))
        self._findings: dict[str, Finding] = {}

    async def run(self, scenarios: Sequence[Scenario], seconds: float) -> list[Finding]:
        """The time counts from when the first nodes are ready."""
        name, in_turn = self._site.service.name, sorted(scenarios, key=lambda each: len(each.roles))
        try:
            await self._site.have_nodes(len(nodes_of(rehearsal.SCENARIO)))
            self._deadline = time.monotonic() + seconds
            await self._until_nothing_is_new(in_turn)
            limits = [_POLLS] if self._has_chores_that_matter() else []
        except CannotExplore as reason:
            limits = [str(reason)]
        findings = [self._findings.get(each.name, Finding(name, each.name)) for each in scenarios]
        for finding in findings if limits else ():
            finding.limits = sorted({*finding.limits, *limits})
            _doubt_that_it_sticks(finding)
        return findings

    async def _until_nothing_is_new(self, scenarios: Sequence[Scenario]) -> None:
        for _ in range(_MOST_BEGINNINGS):
            began = time.monotonic()
            try:
                return await self._explore_all(scenarios)
            except NewHabit:
                await start_afresh(self._site, self._habits)
            except LateCall as late:
                await self._grow_patient(late, began)
            self._habits.reactions.clear()
            self._habits.keys.clear()
            self._findings.clear()  # what was missed may have healed their races
        raise CannotExplore("its nodes make calls at moments that cannot be foreseen")

    async def _explore_all(self, scenarios: Sequence[Scenario]) -> None:
        site, habits = self._site, self._habits
        await site.have_nodes(len(nodes_of(rehearsal.SCENARIO)))
        habits.remembers = True  # meanwhile, so that nothing is taken for granted
        habits.remembers = await rehearsal.nodes_remember(site, habits)
        habits.ages = await rehearsal.ages_of_note(site, habits)
        for place, scenario in enumerate(scenarios):
            self._show(f"{site.service.name}: {scenario.name}")
            if time.monotonic() > self._deadline:
                self._findings[scenario.name] = Finding(site.service.name, scenario.name, limits=[OUT_OF_TIME])
                continue
            await site.have_nodes(len(nodes_of(scenario)))
            # More than an even share, since most need far less. With long timers, only the first may get to its end.
            share = max(2 / (len(scenarios) - place + 1), 0 if place else 0.6)
            await self._explore(scenario, (self._deadline - time.monotonic()) * share)
        self._show(f"{site.service.name}: watching for late calls")
        watched_until = habits.last_news + site.timeout
        if any(finding.races or not finding.limits for finding in self._findings.values()):
            if hopeful := [each for each in self._findings.values() if each.verdict != STUCK and not each.limits]:
                await self._check_assumptions(hopeful)
            while time.monotonic() < watched_until and not site.gate.unexpected:
                await asyncio.sleep(0.01)
        site.gate.check()

    async def _explore(self, scenario: Scenario, seconds: float) -> None:
        site = self._site
        search = Search(site, self._habits, scenario, time.monotonic() + seconds, self._prune)
        finding = Finding(site.service.name, scenario.name)
        self._habits.doubts.clear()
        try:
            await search.run(finding)
        except CannotExplore as reason:
            finding.limits.append(str(reason))
            await self._recover_from(reason)
        finding.limits += sorted(self._habits.doubts)
        search.evidence.conclude(finding, site.service.promises)
        self._findings[scenario.name] = finding

    async def _check_assumptions(self, findings: list[Finding]) -> None:
        try:
            await rehearsal.repeats_itself(self._site, self._habits)
            await rehearsal.waits_for_answers(self._site, self._habits)
            await rehearsal.hits_stay_alike(self._site, self._habits, self._site.timeout / 2)
        except CannotExplore as reason:
            await self._recover_from(reason)
            for finding in findings:
                finding.limits.append(str(reason))

    async def _recover_from(self, reason: CannotExplore) -> None:
        """A replay also differs if a timer of an earlier one comes into it. Then more of those follow."""
        late = await start_afresh(self._site, self._habits)
        if late and isinstance(reason, Unrepeatable) and not self._habits.patience:
            raise LateCall(late[0].link.node, calls.touched(late[0]))

    async def _grow_patient(self, late: LateCall, began: float) -> None:
        """The timer was set after its row's first use. If its keys do not tell the row, the wait grows by stages."""
        habits, site = self._habits, self._site
        uses = [habits.keys[key] for key in late.keys if key in habits.keys and habits.keys[key].item is not None]
        age = late.noticed - max([began, *(use.since for use in uses)])
        # A node that writes also reads, so its timer is taken for a read's only if the first guess has not helped.
        is_a_writer = site.nodes[late.node].has_written
        for kind in [WRITE, *[READ] * (WRITE in habits.patience)] if is_a_writer else [READ]:
            if (known := habits.patience.get(kind, 0)) > site.timeout:
                raise CannotExplore(f"it makes calls more than {site.timeout:g} s after the last step of their node")
            guess = min(age, site.timeout if uses else max(_FIRST_GUESS, 3 * known))
            habits.patience[kind] = max(2 * known, _LEAST_PATIENCE + _MARGIN * guess)
        if time.monotonic() > self._deadline:
            raise CannotExplore(OUT_OF_TIME)
        await start_afresh(site, habits)

    def _has_chores_that_matter(self) -> bool:
        """A script or a scan may reach any key. A request's call that looks like a chore passes as one."""
        taken = {calls.DATABASE, *self._habits.keys}
        for shape, *touched in self._site.gate.chores:
            if taken.intersection(touched) or any(part.split()[0] in (*SCRIPTS, "SCAN", "KEYS") for part in shape):
                return True
            taken.update(touched)
        return False


def _doubt_that_it_sticks(finding: Finding) -> None:
    """Its stale reads have happened, but a call that was not waited for may heal them."""
    finding.cold, finding.warm = finding.cold._replace(stuck=0), finding.warm._replace(stuck=0)
    for race in finding.races:
        race.verdict = FOR_A_WHILE
