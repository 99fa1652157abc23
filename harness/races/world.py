"""One schedule as it unfolds: which steps are possible now, and taking one."""

import asyncio
from collections.abc import Hashable
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError

from harness.feed import Event
from harness.races import steps
from harness.races.holding import EPOCH, Actor, Call, HeldNode, Timer, VirtualLoop
from harness.races.scenarios import Role, Scenario
from harness.races.stage import CannotExplore, HasMemory, Stage
from harness.races.steps import Step
from harness.records import CRASHED, DAMAGED, ERROR, NONE, OK, READ, WRITE
from harness.seam import operations
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.node import CacheFault, Injected
from harness.seam.operations import Read, Write, stamp_of

MAX_WAKES = 3  # an actor that sleeps more often than this goes on only when nobody else can
MAX_STEPS_ALONE = 60
QUEUED_JOB = float("inf")  # as a pause: however long a queued job waits
_DAY = 86400


class Choice(NamedTuple):
    action: str
    who: str = ""
    which: int = 0


FINISH = Choice("finish")


class World:
    def __init__(self, stage: Stage, scenario: Scenario) -> None:
        self.stage, self.scenario = stage, scenario
        self.rows: dict[str, dict[str, int]] = {}  # the history, by actor
        self.fault = ""
        self.pause = 0.0  # the longest timer that an operation outlasted
        self._log: list[Step | tuple[str, Call, Any]] = []
        self._nodes: dict[str, HeldNode] = {}
        self._actors: dict[str, Actor] = {}
        self._writes: dict[str, Write] = {}
        self._sessions: dict[int, dict[str, Any]] = {}
        self._floors: dict[str, int] = {}  # the version that each read must reach
        self._database: list[tuple[str, str]] = []  # the statements that changed it, in order
        self._events: list[Event] = []
        self._poll_wanted: frozenset[str] | None = None  # with the operations under way when it became so
        self._poll_outlasted_by: frozenset[str] = frozenset()
        self._failed_polls = self._ticks = 0
        loop = asyncio.get_running_loop()
        assert isinstance(loop, VirtualLoop)
        self._loop = loop

    async def begin(self, warm: bool) -> None:
        await self.stage.reset()
        if warm:
            await self.read_alone("warm-up", "reader", user=9)
            self._log, self.rows, self._poll_wanted = [], {}, None

    async def end(self) -> None:
        for node in self._nodes.values():
            self._kill(node)
        await self._loop.settle()

    def steps(self) -> list[Step]:
        return [entry if isinstance(entry, Step) else steps.describe(*entry) for entry in self._log]

    def history(self) -> dict[str, dict[str, int]]:
        """A read that has not returned is left out. A write that has committed but not returned ends later."""
        rows = {name: row for name, row in self.rows.items() if self._has_ended(name)}
        for name, write in self._writes.items():
            version = NONE if write.commit_ns == NONE else write.versions[0]
            outcome = {"version": version, "write_id": write.write_id, "commit_ns": write.commit_ns}
            rows[name] = {"end_ns": self._ticks + 1} | self.rows[name] | outcome
        return rows

    def state(self) -> Hashable:
        """Schedules that reach the same state have the same futures and verdicts."""
        timers = [t.under_way for actor in self._actors.values() for t in actor.held if isinstance(t, Timer)]
        return (
            frozenset((name, tuple(node.seen)) for name, node in self._nodes.items() if node.seen),
            self.stage.contents, tuple(self._database), frozenset(self._floors.items()), len(self._events),
            self.fault, self.pause, frozenset(timers), self._poll_wanted, self._poll_outlasted_by, self._failed_polls,
        )  # fmt: skip

    def view(self) -> Hashable | None:
        """All that a newcomer's read would depend on; None while there is nothing that it could miss."""
        user = self.scenario.session_of
        own = [role.name for role in self.scenario.roles if role.user == user]
        if not self._floor() or not all(map(self._has_ended, own)):
            return None
        return self.stage.contents, tuple(self._database), self._floor(), repr(self._sessions.get(user or NONE))

    def choices(self) -> list[Choice]:
        possible, tired = [], []
        for role in self.scenario.roles:
            if role.name not in self._actors and (role.after is None or self._has_ended(role.after)):
                possible.append(Choice("start", role.name))
        for name, actor in sorted(self._actors.items()):
            for which, held in enumerate(actor.waiting_on()):
                if isinstance(held, Call):
                    possible += [] if self._awaits_lock(held) else [Choice("call", name, which)]
                elif actor.wakes < MAX_WAKES:
                    possible.append(Choice("wake", name, which))
                else:
                    self.stage.limits.add(f"it waits or retries more than the bound of {MAX_WAKES} times")
                    tired += [Choice("outwait", name)] * actor.is_operation
        if self._events and self._is_idle("consumer"):
            possible.append(Choice("deliver", "consumer"))
        if self._poll_wanted is not None and self._is_idle("poller"):
            possible.append(Choice("poll", "poller"))
        return (possible or tired[:1] or [FINISH]) + ([] if self.fault else self._faults(possible))

    def _faults(self, possible: list[Choice]) -> list[Choice]:
        match self.scenario.condition:
            case "node_crash":
                busy = any(actor.node.name == "writer" and actor.held for actor in self._actors.values())
                return [Choice("crash", "writer")] * busy
            case "eviction":
                return [Choice("evict", "", which) for which in range(len(self.stage.contents))]
            case "cache_errors":
                # Whether a step that has not begun is a cache command shows only when it is taken.
                return [Choice(f"{how} {c.action}", c.who, c.which) for c in possible for how in ("refuse", "lose")]
        return []

    async def take(self, choice: Choice) -> bool:
        """False if the choice turns out not to exist, such as failing a step that is no cache command."""
        if choice.who in self._actors:
            self._actors[choice.who].waiting_on()  # choices count only what is still held
        failure, _, action = choice.action.rpartition(" ")
        match action:
            case "crash":
                return await self._crash(self._nodes[choice.who])
            case "evict":
                key = self.stage.contents[choice.which][0]
                self.fault = "a key is evicted"
                self._log.append(Step(steps.REDIS, None, f"evicts {steps.key_name(key)}"))
                await self.stage.send([("DEL", key)])
                return True
            case "outwait":
                await self._run_alone(self._actors[choice.who])
                return True
            case "call":
                actor = self._actors[choice.who]
                call: Call | Timer | None = actor.held[choice.which]
            case _:
                # Beginning and making the first call are one step: nobody else could tell them apart.
                before = list(self._actors[choice.who].held) if action == "wake" else []
                actor = await self._rouse(action, choice)
                await self._settle()
                call = next((each for each in actor.waiting_on() if each not in before), None)
        if not isinstance(call, Call) or self._awaits_lock(call):
            return not failure
        changes_cache = any(command[0] not in CHANGE_NOTHING for command in call.commands)
        if failure and not (changes_cache if failure == "lose" else call.commands):
            return False
        await self._release(actor, call, failure)
        return True

    async def read_alone(self, name: str, node: str, user: int) -> None:
        """A whole read, with nothing in between its steps."""
        actor = self._start(Role(name, READ, user), await self._node(node))
        await self._settle()
        await self._run_alone(actor)

    async def expire_all(self) -> None:
        if keys := [key for key, expires, _ in self.stage.contents if expires]:
            self._log.append(Step(steps.REDIS, None, "lets its keys expire"))
            await self.stage.send([("DEL", *keys)])

    def tick(self) -> int:
        self._ticks += 1
        return self._ticks

    def under_way(self, but_on: HeldNode) -> frozenset[str]:
        operations_ = [actor for actor in self._actors.values() if actor.is_operation and actor.node is not but_on]
        return frozenset(actor.name for actor in operations_ if not self._has_ended(actor.name))

    def add_background(self, kind: str, node: HeldNode, work: Any) -> None:
        name = f"{node.name}'s {kind}"
        count = sum(other.startswith(name) for other in self._actors)
        self._add(Actor(f"{name} {count + 1}" if count else name, node), work)

    async def _node(self, name: str) -> HeldNode:
        if name not in self._nodes:
            self._nodes[name] = HeldNode(self, name)
            with self._nodes[name].entered():
                await self._nodes[name].strategy.start()
        return self._nodes[name]

    def _add(self, actor: Actor, work: Any) -> Actor:
        self._actors[actor.name] = actor
        actor.begin(work)
        return actor

    def _has_ended(self, name: str) -> bool:
        return "end_ns" in self.rows.get(name, ())

    def _is_idle(self, name: str) -> bool:
        task = self._actors[name].task if name in self._actors else None
        return task is None or task.done()

    def _floor(self) -> int:
        ended = [write for name, write in self._writes.items() if self._has_ended(name) and write.commit_ns != NONE]
        return max((write.versions[0] for write in ended), default=0)

    def _awaits_lock(self, call: Call) -> bool:
        updates = call.step in (operations.UPDATE, operations.UPDATE_AND_COMMIT)
        return updates and any(write.holds_lock for write in self._writes.values())

    async def _rouse(self, action: str, choice: Choice) -> Actor:
        if action == "wake":
            actor = self._actors[choice.who]
            self._wake(actor, choice.which)
            return actor
        role = next((role for role in self.scenario.roles if role.name == choice.who), None)
        node = await self._node(role.node if role and role.node and self.stage.shares_nodes else choice.who)
        node.seen.append((choice.who, action))
        if role:
            return self._start(role, node)
        return self._add(Actor(choice.who, node), self._deliver(node) if action == "deliver" else self._poll(node))

    def _wake(self, actor: Actor, which: int) -> None:
        timer = actor.held.pop(which)
        assert isinstance(timer, Timer)
        actor.wakes += 1
        actor.node.clock = max(actor.node.clock, timer.due)
        actor.node.seen.append((actor.name, "wake", which))
        if not all(map(self._has_ended, timer.under_way)):
            self.pause = max(self.pause, timer.seconds)
        self._log.append(Step(actor.name, None, f"{timer.seconds * 1000:g} ms pass"))
        timer.handle._run()

    def _start(self, role: Role, node: HeldNode) -> Actor:
        self.rows[role.name] = {"op": role.op, "user": role.user, "start_ns": self.tick()}
        if role.op == READ:
            self._floors[role.name] = self._floor()
        return self._add(Actor(role.name, node, is_operation=True), self._operate(role, node))

    async def _operate(self, role: Role, node: HeldNode) -> None:
        row, session = self.rows[role.name], self._sessions.setdefault(role.user, {})
        change = Write(node, 0, role.user, role.user, session)
        try:
            if role.op == READ:
                stamp = stamp_of(await node.strategy.read(Read(node, 0, role.user, session)), 0)
                row |= {"version": stamp[1], "write_id": stamp[2]} if stamp else {"outcome": DAMAGED}
                ending = f"returns v{stamp[1]}" if stamp else "returns a wrong value"
            else:
                self._writes[role.name] = change
                await (node.strategy.write(change) if role.op == WRITE else change.commit())
                change.check_committed()
                ending = "returns"
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self.stage.note_error(error)
            row["outcome"], ending = (CRASHED, "") if node.dead else (ERROR, "raises")
        change.over = True
        row |= {"outcome": row.get("outcome", OK), "end_ns": self.tick()}
        if ending:
            self._log.append(Step(role.name, None, ending))

    async def _deliver(self, node: HeldNode) -> None:
        self._log.append(Step("consumer", None, f"hears of v{self._events[0].groups[0].version}"))
        try:
            await node.strategy.on_changes(self._events[:1])
        except Injected:
            return  # it comes again
        except (Exception, SystemExit) as error:
            self.stage.note_error(error)
        del self._events[0]

    async def _poll(self, node: HeldNode) -> None:
        # Its clock is far ahead, so a job may run at any point after it was queued, as a timer may.
        node.clock = EPOCH + _DAY * (1 + self._failed_polls)
        self._poll_outlasted_by, self._poll_wanted = self._poll_wanted or frozenset(), None
        try:
            await node.strategy.poll()
        except Injected:
            self._failed_polls += 1
            self._poll_wanted = self._poll_outlasted_by
        except (Exception, SystemExit) as error:
            self.stage.note_error(error)
        self._poll_outlasted_by = frozenset()
        node.seen.clear()  # a poll keeps nothing in memory

    async def _release(self, actor: Actor, call: Call, failure: str = "") -> None:
        which, contents, reply = actor.held.index(call), self.stage.contents, None
        try:
            if failure != "refuse":
                reply = await call.run()
            if call.commands and reply and (isinstance(reply[-1], NoScriptError) or call.commands[0][0] == "SCRIPT"):
                # Teaching Redis a script happens once, so it is no step: go straight on to running it.
                call.answer.set_result(reply)
                await self._settle()
                following = [each for each in actor.waiting_on() if isinstance(each, Call) and each.commands]
                return await self._release(actor, following[-1], failure) if following else None
            if failure:
                self.fault = "a command fails" if failure == "refuse" else "a reply is lost"
                raise CacheFault
        except Exception as error:
            reply = error
            call.answer.set_exception(error)
        else:
            call.answer.set_result(reply)
        actor.node.seen.append((actor.name, which, repr(reply)))
        self._log.append((actor.name, call, reply))
        if failure == "lose":
            self._log.append(Step(steps.REDIS, None, "ran it, but the reply is lost"))
        changed = await self._note_statement(actor, call) if call.step else contents != self.stage.contents
        if changed and actor.name == "poller" and not all(map(self._has_ended, self._poll_outlasted_by)):
            self.pause = QUEUED_JOB
        elif changed and self.stage.polls and actor.name != "poller":
            is_read = self.rows.get(actor.name, {}).get("op") == READ
            self._poll_wanted = (self._poll_wanted or frozenset()) if is_read else self.under_way(actor.node)
        return await self._settle()

    async def _note_statement(self, actor: Actor, call: Call) -> bool:
        """Whether it changed the database."""
        if call.step.lstrip().upper().startswith("SELECT"):
            return False
        self._database.append((actor.name, call.step))
        self.stage.wrote_product = True
        self.stage.wrote_tables |= call.step not in operations.STEPS
        write, feed = self._writes.get(actor.name), self.stage.feed
        if write and write.commit_ns != NONE and call.step in (operations.COMMIT, operations.UPDATE_AND_COMMIT):
            self._log[-1] = Step(actor.name, steps.POSTGRES, call.step, f"v{write.versions[0]}")
            if feed and (feed.sees_external_writes or self.rows[actor.name]["op"] == WRITE):
                self._events.append(await self.stage.event_of(write.write_id))
        return True

    async def _settle(self) -> None:
        if not await self._loop.settle():
            raise CannotExplore("its code never waits")
        if any(node.left_seam for node in self._nodes.values()):
            raise CannotExplore("the strategy does I/O that the seam cannot see")
        if (
            self.scenario.shares_a_node
            and not self.stage.shares_nodes
            and any(map(HeldNode.remembers, self._nodes.values()))
        ):
            raise HasMemory

    async def _run_alone(self, actor: Actor) -> None:
        for step in range(MAX_STEPS_ALONE):
            held = actor.waiting_on()
            if self._has_ended(actor.name):
                return
            if calls := [each for each in held if isinstance(each, Call) and not self._awaits_lock(each)]:
                await self._release(actor, calls[0])
            elif timers := [which for which, each in enumerate(held) if isinstance(each, Timer)]:
                if step > MAX_STEPS_ALONE / 2:
                    await self.expire_all()  # such as the lock of a node that died
                self._wake(actor, timers[0])
                await self._settle()
        self.stage.limits.add("an operation never finishes")
        assert actor.task
        actor.task.cancel()
        await self._loop.settle()

    def check_all_ended(self) -> None:
        if not all(self._has_ended(role.name) for role in self.scenario.roles):
            raise CannotExplore("an operation waits for something that the seam cannot see")

    async def _crash(self, node: HeldNode) -> bool:
        self.fault = "the writer's timer dies with its node" if self._has_ended(node.name) else "the writer dies"
        self._log.append(Step(node.name, None, "its node dies"))
        node.seen.append("dies")
        self._kill(node)
        await self._loop.settle()
        return True

    def _kill(self, node: HeldNode) -> None:
        node.dead = True
        node.tasks.end()
        for actor in self._actors.values():
            if actor.node is node and actor.task:
                actor.task.cancel()
                for held in actor.held:
                    (held.answer if isinstance(held, Call) else held.handle).cancel()
