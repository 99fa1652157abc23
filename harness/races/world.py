"""One schedule as it unfolds: its state, and taking a step."""

import asyncio
from collections.abc import Hashable
from typing import Any

from redis.exceptions import NoScriptError

from harness.model.kinds import READ, WRITE
from harness.races import steps
from harness.races.actors import Actor, Call, Timer
from harness.races.background import Deliveries, Polls
from harness.races.cast import Cast
from harness.races.ledger import Ledger
from harness.races.loop import VirtualLoop
from harness.races.node import HeldNode
from harness.races.scenarios import Role, Scenario
from harness.races.stage import CannotExplore, HasMemory, Stage
from harness.races.steps import Step
from harness.seam import operations
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.node import CacheFault
from harness.seam.operations import Operation, Read, Write

MAX_STEPS_ALONE = 60
QUEUED_JOB = float("inf")  # as a pause: however long a queued job waits


class World:
    def __init__(self, stage: Stage, scenario: Scenario) -> None:
        self.stage, self.scenario = stage, scenario
        self.ledger, self.deliveries, self.polls = Ledger(), Deliveries(), Polls()
        self.cast = Cast(stage, self.ledger)
        self.fault = ""
        self.pause = 0.0  # the longest timer that an operation outlasted
        self._log: list[Step | tuple[str, Call, Any]] = []
        self._database: list[tuple[str, str]] = []  # the statements that changed it, in order
        loop = asyncio.get_running_loop()
        assert isinstance(loop, VirtualLoop)
        self._loop, loop.used_a_thread = loop, False

    async def begin(self, warm: bool) -> None:
        await self.stage.reset()
        if warm:
            await self.read_alone("warm-up", "reader", user=9)
            self._log, self.polls.wanted = [], None
            del self.ledger.operations["warm-up"]

    async def end(self) -> None:
        for node in self.cast.nodes.values():
            self.cast.kill(node)
        await self._loop.settle()

    def steps(self) -> list[Step]:
        return [entry if isinstance(entry, Step) else steps.describe(*entry) for entry in self._log]

    def state(self) -> Hashable:
        """Schedules that reach the same state have the same futures and verdicts."""
        timers = [t.under_way for actor in self.cast.actors.values() for t in actor.held if isinstance(t, Timer)]
        return (
            frozenset((name, tuple(node.seen)) for name, node in self.cast.nodes.items() if node.seen),
            self.stage.contents, tuple(self._database), frozenset(self.ledger.floors.items()),
            len(self.deliveries.waiting), self.fault, self.pause, frozenset(timers), self.polls.state(),
        )  # fmt: skip

    def view(self) -> Hashable | None:
        """All that a newcomer's read would depend on; None while there is nothing that it could miss."""
        user, floor = self.scenario.session_of, self.ledger.floor()
        own = [role.name for role in self.scenario.roles if role.user == user]
        if not floor or not all(map(self.ledger.has_ended, own)):
            return None
        return self.stage.contents, tuple(self._database), floor, repr(self.ledger.sessions.get(user or -1))

    async def take(self, action: str, who: str, which: int, failure: str) -> bool:
        """False if the choice turns out not to exist, such as failing a step that is no cache command."""
        if who in self.cast.actors:
            self.cast.actors[who].waiting_on()  # choices count only what is still held
        match action:
            case "crash":
                return await self._crash(self.cast.nodes[who])
            case "evict":
                key = self.stage.contents[which][0]
                self.fault = "a key is evicted"
                self._log.append(Step(steps.REDIS, None, f"evicts {steps.key_name(key)}"))
                await self.stage.send([("DEL", key)])
                return True
            case "outwait":
                await self._run_alone(self.cast.actors[who])
                return True
            case "call":
                actor = self.cast.actors[who]
                call: Call | Timer | None = actor.held[which]
            case _:
                # Beginning and making the first call are one step: nobody else could tell them apart.
                before = list(self.cast.actors[who].held) if action == "wake" else []
                actor = await self._set_going(action, who, which)
                await self._settle()
                call = next((each for each in actor.waiting_on() if each not in before), None)
        if not isinstance(call, Call) or self.awaits_row_lock(call):
            return not failure
        changes_cache = any(command[0] not in CHANGE_NOTHING for command in call.commands)
        if failure and not (changes_cache if failure == "lose" else call.commands):
            return False
        await self._release(actor, call, failure)
        return True

    async def read_alone(self, name: str, node: str, user: int) -> None:
        """A whole read, with nothing in between its steps."""
        actor = self._start(Role(name, READ, user), await self.cast.node(node))
        await self._settle()
        await self._run_alone(actor)

    async def expire_all(self) -> None:
        if keys := [key for key, expires, _ in self.stage.contents if expires]:
            self._log.append(Step(steps.REDIS, None, "lets its keys expire"))
            await self.stage.send([("DEL", *keys)])

    def awaits_row_lock(self, call: Call) -> bool:
        updates = call.step in (operations.UPDATE, operations.UPDATE_AND_COMMIT)
        return updates and any(write.holds_lock for write in self.ledger.writes())

    async def _set_going(self, action: str, who: str, which: int) -> Actor:
        if action == "wake":
            self._wake(self.cast.actors[who], which)
            return self.cast.actors[who]
        role = next((role for role in self.scenario.roles if role.name == who), None)
        node = await self.cast.node(role.node if role and role.node and self.stage.shares_nodes else who)
        node.seen.append((who, action))
        if role:
            return self._start(role, node)
        if action == "poll":
            return self.cast.add(who, node, self.polls.poll_once(node))
        self._log.append(Step(who, None, f"hears of v{self.deliveries.waiting[0].groups[0].version}"))
        return self.cast.add(who, node, self.deliveries.deliver_one(node))

    def _wake(self, actor: Actor, which: int) -> None:
        timer, node = actor.held.pop(which), self.cast.nodes[actor.node]
        assert isinstance(timer, Timer)
        actor.wakes += 1
        node.clock = max(node.clock, timer.due)
        node.seen.append((actor.name, "wake", which))
        if not all(map(self.ledger.has_ended, timer.under_way)):
            self.pause = max(self.pause, timer.seconds)
        self._log.append(Step(actor.name, None, f"{timer.seconds * 1000:g} ms pass"))
        self._loop.fire(timer.handle)

    def _start(self, role: Role, node: HeldNode) -> Actor:
        work = self._operate(role.name, self.ledger.open(role, node), node)
        return self.cast.add(role.name, node, work, is_operation=True)

    async def _operate(self, name: str, operation: Operation, node: HeldNode) -> None:
        await operation.perform(self.ledger.tick())
        if operation.error:
            self.stage.note_error(operation.error)
        if not node.dead:
            self._log.append(Step(name, None, steps.ending(operation)))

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
        self.cast.nodes[actor.node].seen.append((actor.name, which, repr(reply)))
        self._log.append((actor.name, call, reply))
        if failure == "lose":
            self._log.append(Step(steps.REDIS, None, "ran it, but the reply is lost"))
        changed = await self._note_statement(actor, call) if call.step else contents != self.stage.contents
        if changed and actor.name == "poller" and not all(map(self.ledger.has_ended, self.polls.outlasted_by)):
            self.pause = QUEUED_JOB
        elif changed and self.stage.polls and actor.name != "poller":
            is_read = isinstance(self.ledger.operations.get(actor.name), Read)
            self.polls.wanted = (self.polls.wanted or frozenset()) if is_read else self.cast.under_way(actor.node)
        return await self._settle()

    async def _note_statement(self, actor: Actor, call: Call) -> bool:
        """Whether it changed the database."""
        if call.step.lstrip().upper().startswith("SELECT"):
            return False
        self._database.append((actor.name, call.step))
        self.stage.wrote_product = True
        self.stage.wrote_tables |= call.step not in operations.STEPS
        write, feed = self.ledger.operations.get(actor.name), self.stage.feed
        if (
            isinstance(write, Write)
            and write.has_committed
            and call.step in (operations.COMMIT, operations.UPDATE_AND_COMMIT)
        ):
            self._log[-1] = Step(actor.name, steps.POSTGRES, call.step, f"v{write.versions[0]}")
            if feed and (feed.sees_external_writes or write.kind == WRITE):
                self.deliveries.waiting.append(await self.stage.event_of(write.write_id))
        return True

    async def _settle(self) -> None:
        if not await self._loop.settle():
            raise CannotExplore("its code never waits")
        if self._loop.used_a_thread or any(node.left_seam for node in self.cast.nodes.values()):
            raise CannotExplore("the strategy does I/O that the seam cannot see")
        if (
            self.scenario.shares_a_node
            and not self.stage.shares_nodes
            and any(map(HeldNode.remembers, self.cast.nodes.values()))
        ):
            raise HasMemory

    async def _run_alone(self, actor: Actor) -> None:
        for step in range(MAX_STEPS_ALONE):
            held = actor.waiting_on()
            if self.ledger.has_ended(actor.name):
                return
            if calls := [each for each in held if isinstance(each, Call) and not self.awaits_row_lock(each)]:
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
        if not all(self.ledger.has_ended(role.name) for role in self.scenario.roles):
            raise CannotExplore("an operation waits for something that the seam cannot see")

    async def _crash(self, node: HeldNode) -> bool:
        self.fault = "the writer's timer dies with its node" if self.ledger.has_ended(node.name) else "the writer dies"
        self._log.append(Step(node.name, None, "its node dies"))
        node.seen.append("dies")
        self.cast.kill(node)
        await self._loop.settle()
        return True
