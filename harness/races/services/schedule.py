"""One schedule on a fresh row: its state, and the smallest things that can happen in it."""

import asyncio
import time
from collections.abc import Hashable

from redis.exceptions import NoScriptError

from harness.model.kinds import NONE, READ, WRITE
from harness.proxy.link import Flight
from harness.races.habits import RAISED, CannotExplore, NewHabit
from harness.races.node import ARRIVES
from harness.races.scenarios import Role, Scenario
from harness.races.services import calls
from harness.races.services.actor import Actor, Made
from harness.races.services.clocks import Spell
from harness.races.services.habits import Disturbed, Habits, LateCall, NoSuchStep
from harness.races.services.requests import Requests
from harness.races.services.site import Row, Site
from harness.races.services.words import Words
from harness.races.sql import OLD_SNAPSHOT, only_waits
from harness.races.steps import REDIS
from harness.races.story import DELAY, Story
from harness.results.records import CRASHED, ERROR, OK
from harness.service.cache import Key
from harness.service.requests import BadAnswer, Cookies

NEWCOMER = "newcomer"
REFUSE, LOSE = "refuse", "lose"
_LAPSED = "a key lapsed by itself while calls were held; its TTL is too short for real time"
_CONFLICT = 409


def nodes_of(scenario: Scenario) -> list[str]:
    """Never fewer than three, since a node that is stopped could no longer show a late call."""
    own = [role.name for role in scenario.roles if role.op in (READ, WRITE)]
    return [NEWCOMER, *own, *["another node"] * (2 - len(own))]


class Schedule:
    def __init__(self, site: Site, habits: Habits, scenario: Scenario, row: Row, counters: tuple[int, int]) -> None:
        self.site, self.gate, self.habits, self.scenario, self.row = site, site.gate, habits, scenario, row
        self.actors = {name: Actor(name, number, site, habits) for number, name in enumerate(nodes_of(scenario))}
        self.ledger, self.story, self.words = Requests(row), Story(), Words(row)
        self.cookies: dict[int, Cookies] = {}
        self.outline: Hashable = 0  # what a replay must repeat
        self.waits_for_clocks = False  # others may move between an answer and the clock reading that follows it
        self.has_news = False  # some node has done what none had done before
        self.going_on: Actor | None = None  # a request has begun, and its first call comes before anything else
        self.stray: LateCall | None = None  # a call that seems to be left from another schedule
        self.changed_at: dict[bytes, int] = {}
        # Each of these is a digest of the steps that have changed it, in their order.
        self.redis: Hashable = 0
        self.database: Hashable = 0
        self.clock: Hashable = 0
        self._changes, self._lapses = counters
        self.is_lenient = False  # no verdict rests on it any more, so keys may lapse and requests fail
        self._may_fail = False  # after a fault, requests may

    def state(self) -> Hashable:
        """It is the same after two orders only if they differ in steps that commute."""
        nodes = tuple((actor.past, actor.is_dead) for actor in self.actors.values())
        going_on = self.going_on and self.going_on.name
        return nodes, going_on, self.redis, self.database, self.clock, self.ledger.state(), self.story.state()

    def alive(self) -> list[Actor]:
        return [actor for actor in self.actors.values() if not actor.is_dead]

    def is_timing_of_note(self, actor: Actor, cause: Hashable) -> bool:
        """Whether it matters when a request or an answer reaches it: a message or another's clock could come first."""
        reads_the_clock = self.waits_for_clocks and self.habits.readings.may_follow(actor.kind, cause)
        return reads_the_clock or actor.number in self.gate.listeners

    async def start(self, role: Role, actor: Actor) -> None:
        node, cookies = self.site.nodes[actor.number], self.cookies.setdefault(role.user, {})
        actor.request = request = self.ledger.open(role)
        if role.op == READ:
            request.task = asyncio.create_task(node.caller.read(self.row.item, cookies))
        else:
            request.task = asyncio.create_task(node.caller.write(self.row.item, int(request.value), cookies))
            node.has_written = True
        self.site.note(request.task)
        if not self.habits.remembers and not actor.calls:
            actor.history = 0
        actor.kind, actor.voice, actor.made, actor.spells = role.op, role.name, [], []
        await self._tell(actor, role.op, bool(cookies))

    async def write_past_it(self, role: Role) -> None:
        if not await self.site.write([(self.row, int(self.ledger.value_for(role)))]):
            raise NoSuchStep
        request = self.ledger.open(role)
        self.ledger.note_truth(request.value)
        self.ledger.close(request, OK)
        self.story.add(self.words.script(role.name, request.value))
        self.database = self._changed(self.database, role.name, [calls.DATABASE])
        await self._spread()

    async def call(self, actor: Actor, call: Flight, failure: str = "") -> None:
        origin, touched = actor.origins[call], calls.touched(call)
        self._learn_from(actor, call)
        if origin.delay:
            self.story.note(origin.voice, f"{origin.delay * 1000:g} ms pass")
            if origin.outlasted_by & self.ledger.under_way():
                self.story.outlast(origin.delay, DELAY)
        actor.voice = origin.voice
        actor.made.append(Made(calls.shape(call), touched, self.ledger.tick()))
        actor.past = hash((actor.past, calls.shape(call), failure, self.redis if call.commands else self.database))
        before = await self.site.cache.keys() if calls.is_a_script(call) else {}
        if failure != REFUSE:
            await self._execute(actor, call)
        gone = before.keys() - await self.site.cache.keys() if before else set()
        if failure:
            self.story.add(self.words.step(origin.voice, call, "fails" if failure == REFUSE else "its reply is lost"))
            self.changed_at |= dict.fromkeys(touched, self.ledger.tick())  # so that a retry is no idle loop
            await self._fail(actor, call, "a cache command fails")
        else:
            self.story.add(self.words.step(origin.voice, call, deleted=[key.name for key in gone]))
            is_alone = all(each.link is call.link for each in actor.calls) and actor.arrivals == [call]
            if is_alone and not self.is_timing_of_note(actor, calls.shape(call)):
                await self.deliver(actor, call)
        await self._spread()

    async def deliver(self, actor: Actor, arrival: Flight, is_lost: bool = False) -> None:
        if arrival in actor.origins:
            actor.voice = actor.origins[arrival].voice
            self.story.note(actor.voice, ARRIVES)
        else:
            actor.voice = actor.name
            self.story.note(actor.voice, f"{'loses' if is_lost else 'gets'} {self.words.message(arrival)}")
        actor.past = hash((actor.past, calls.shape(arrival), is_lost))
        if is_lost:
            await self._fail(actor, arrival, "a message is lost")
            return
        self.gate.deliver(arrival)
        await self._tell(actor, calls.shape(arrival), self.words.gist(calls.reply(arrival)))

    async def crash(self, actor: Actor) -> None:
        """Nothing more of it reaches a server, and PostgreSQL sees the end of any connection that holds a lock."""
        self.story.fault = "the writer dies" if actor.request else "the writer's timer dies with its node"
        self.story.note(actor.name, "its node dies")
        actor.is_dead = self._may_fail = True
        if actor.request:
            self.ledger.close(actor.request, CRASHED)
        for link, session in list(self.gate.sessions.items()):
            if link.node == actor.number and session.holds_locks and not link.is_closed:
                self.site.nodes[actor.number].may_have_ended = True  # some clients let that end their process
                link.abort()
                self.gate.may_have_loose_ends = True
                self.database = self._changed(self.database, "crash", [calls.DATABASE])
                await self._tell(actor, "cut off")

    async def remove(self, key: Key, verb: str) -> None:
        self.story.note(REDIS, verb.format(self.words.key(key.name)))
        await self.site.cache.remove(key)
        await self._has_redis_changed()
        self.redis = self._changed(self.redis, self.words.key(key.name), [key.name])
        await self._spread()

    async def age(self, seconds: float) -> None:
        await self.site.cache.age(seconds)
        await self._has_redis_changed()
        await self._spread()

    async def check(self) -> None:
        """That nothing has happened behind the search's back."""
        await self._has_redis_changed()
        self._check_for_late_calls()

    async def _execute(self, actor: Actor, call: Flight) -> None:
        arrivals = len(self.gate.arrivals)
        self.gate.release(call)
        await self.site.come_to_rest([])
        if call in self.gate.at_a_server():
            if not only_waits(calls.sql_of(call), self.gate.sessions[call.link].is_isolated):
                self.habits.doubts.add(OLD_SNAPSHOT)
            raise NoSuchStep
        if call.commands:
            if isinstance(calls.reply(call), NoScriptError):  # Redis knows it from now on
                raise NewHabit
            if calls.may_change(call) and (await self._has_redis_changed() or len(self.gate.arrivals) > arrivals + 1):
                self.redis = self._changed(self.redis, actor.past, calls.touched(call))
        elif calls.may_change(call):
            self.database = self._changed(self.database, actor.past, [calls.DATABASE])
            if not self.ledger.note_truth(await self.site.truth(self.row)):
                raise CannotExplore("the column was given a value that no request should store")
        self._may_fail |= not call.commands and isinstance(calls.reply(call), Exception)
        self.outline = hash((self.outline, self.words.gist(list(calls.carried(call)))))

    async def _has_redis_changed(self) -> bool:
        before, lapses = self._changes, self._lapses
        self._changes, self._lapses = await self.site.cache.counters()
        await asyncio.sleep(0)  # for its messages
        if self._lapses != lapses and not self.is_lenient:
            raise Disturbed(_LAPSED)
        return self._changes != before

    def _changed(self, digest: Hashable, cause: Hashable, keys: list[bytes]) -> Hashable:
        self.changed_at |= dict.fromkeys([*keys, calls.ANY_KEY], self.ledger.tick())
        return hash((digest, cause))

    def _learn_from(self, actor: Actor, call: Flight) -> None:
        for key in calls.touched(call):
            self.habits.note_use(key, self.row.item)
        self.habits.readings.learn_from(call, actor.kind, actor.spells)

    def _look_for_strays(self) -> None:
        for call in self.gate.calls:
            if keys := [key for key in calls.touched(call) if self.habits.is_of_another_row(key, self.row.item)]:
                self.stray = LateCall(call.link.node, keys)

    async def _fail(self, actor: Actor, flight: Flight, fault: str) -> None:
        self.story.fault, self._may_fail = fault, True
        self.gate.fail(flight)
        await self._tell(actor, calls.shape(flight), "fails")

    async def _spread(self) -> None:
        """The newcomer has nothing that a message could outdate, so it gets each at once. Its calls are steps."""
        if self.gate.listeners:
            await self.site.come_to_rest([])
        newcomer = self.actors[NEWCOMER]
        while not newcomer.made and not newcomer.request and newcomer.arrivals:
            told = len(self.story)
            await self.deliver(newcomer, newcomer.arrivals[0])
            self.story.forget_from(len(self.story) if newcomer.calls else told)

    async def _tell(self, actor: Actor, cause: Hashable, gist: Hashable = None) -> None:
        what, began = (cause, gist), actor.spells[-1].ended if actor.spells else time.time()
        actor.history, actor.past = hash((actor.history, what)), hash((actor.past, actor.name, "is told"))
        self.has_news |= await actor.react(self.ledger.under_way())
        actor.spells.append(Spell(cause, began, time.time()))
        if self.habits.readings.may_follow(actor.kind, cause) and (actor.calls or self.habits.remembers):
            self.clock = hash((self.clock, actor.name))
        self.outline = hash((self.outline, actor.name, what, actor.reaction()))
        if actor.has_answered:
            self._close(actor)
        self._check_for_late_calls()

    def _close(self, actor: Actor) -> None:
        request, actor.request = actor.request, None
        if not request or not request.task:
            return
        error = request.task.exception()
        if request.is_over:  # its node has died
            return
        is_a_conflict = isinstance(error, BadAnswer) and error.status == _CONFLICT
        if error and not (self._may_fail or self.is_lenient or is_a_conflict):
            said = self.words.key(str(error).encode(), 160) + self.site.nodes[actor.number].last_words()
            raise Disturbed(f"{RAISED} an error with no fault injected: {said}")
        self.ledger.close(request, ERROR if error else OK, None if error else request.task.result())
        value = f" {self.words.value(request.value)}" if request.role.op == READ else ""
        self.story.note(request.role.name, "fails" if error else f"returns{value}")
        self.outline = hash((self.outline, self.ledger.standing(request), request.commit != NONE))

    def _check_for_late_calls(self) -> None:
        if not self._may_fail and any(call.link.is_closed for call in self.gate.calls):
            raise Disturbed("a client gave up on a call while it was held; its timeout is too short for real time")
        self._look_for_strays()
        self.gate.check()
        for actor in self.actors.values():
            if actor.request and actor.has_answered:
                raise LateCall(actor.number)
