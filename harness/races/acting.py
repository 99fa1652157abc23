"""Setting an actor going, and letting it make a call or wake from a sleep."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.races import steps
from harness.races.actors import Actor, Call, Lap, Timer
from harness.races.habits import Blocked
from harness.races.keyspace import WouldBlock
from harness.races.node import ARRIVES, BECOMES_VISIBLE, HeldNode
from harness.races.scenarios import Role
from harness.races.story import DELAY, QUEUED_JOB
from harness.races.world import POLLER, World
from harness.seam.commands import CHANGE_NOTHING, keys_of
from harness.seam.messages import Listener
from harness.seam.node import CacheFault, Injected
from harness.seam.operations import Operation, Write

REFUSE, LOSE = "refuse", "lose"


def start(world: World, role: Role, node: HeldNode) -> Actor:
    async def operate(operation: Operation) -> None:
        await operation.perform(world.tick())
        if operation.error:
            world.note_error(operation.error)
        if not node.dead:
            world.story.note(role.name, steps.ending(operation))
        if not world.ledger.under_way():
            world.traffic.keyspace.lifetimes.rest()

    node.seen.append((role.name, role.product, world.sessions_print()))
    return world.cast.add(role.name, node, operate(world.ledger.open(role, node)), operation=role.name)


def deliver(world: World, node: HeldNode) -> Actor:
    """As many of the waiting events as the consumer happens to take at once."""
    waiting = world.traffic.events
    batch = waiting[: 1 + world.picks.pick(len(waiting))]
    world.story.note(node.name, f"hears of {', '.join(f'v{event.groups[0].version}' for event in batch)}")

    async def handle() -> None:
        try:
            await node.strategy.on_changes(batch)
        except Injected:
            return  # it comes again
        except (Exception, SystemExit) as error:
            world.note_error(error)
        del waiting[: len(batch)]

    node.seen.append(tuple((event.write_id, event.groups[0].version) for event in batch))
    return world.cast.add(node.name, node, handle())


def poller_of(node: str) -> str:
    return POLLER if node == POLLER else f"{node}'s {POLLER}"


def poll(world: World, node: HeldNode) -> Actor:
    async def once() -> None:
        failed = False
        try:
            await node.strategy.poll()
        except Injected:
            failed = True
        except (Exception, SystemExit) as error:
            world.note_error(error)
        finally:
            world.polls.end(node.name, failed, is_forgetful=not world.habits.remembers)

    world.polls.begin(node.name)
    return world.cast.add(poller_of(node.name), node, once())


async def receive(world: World, node: HeldNode, listener: Listener, is_lost: bool) -> None:
    message = node.mail[listener].popleft()
    world.story.note(node.name, f"{'loses' if is_lost else 'gets'} the message {steps.message(message)}")
    if is_lost:
        world.story.fault = "a message is lost"
    node.seen.append(("message", list(node.mail).index(listener), is_lost))
    with noticing(world, None, node):
        listener.deliver(CacheFault() if is_lost else message)
        world.cast.disturb(None, node.name)
        world.settle()


async def wake(world: World, actor: Actor, timer: Timer) -> None:
    node, lifetimes = world.cast.nodes[actor.node], world.traffic.keyspace.lifetimes
    actor.lap = Lap(timer.place, node.full_print(), world.clock.readings)
    node.seen.append((actor.name, "wakes", actor.held.index(timer)))
    actor.held.remove(timer)
    is_timeout = any(isinstance(held, Call) and not held.blocked for held in actor.waiting_on())
    if is_timeout or timer.under_way & world.ledger.under_way():
        world.story.outlast(timer.seconds, DELAY)
    if world.observes_time:
        world.clock.advance_to(timer.due_us)
    world.story.note(actor.name, f"{timer.seconds * 1000:g} ms pass")
    if lapsed := lifetimes.still(timer.outlives):
        await lapse(world, sorted(lapsed))
    actor.last_call = ""
    with noticing(world, actor, node):
        world.loop.fire(timer.handle)
        world.settle()


async def lapse(world: World, keys: list[bytes], words: str = "lets {} expire") -> None:
    if keys:
        world.story.note(steps.REDIS, words.format(", ".join(map(steps.key_name, keys))))
        with noticing(world, None, None):
            await world.traffic.remove(keys)


async def release(world: World, actor: Actor, call: Call, failure: str = "") -> None:
    node, which, reply = world.cast.nodes[actor.node], actor.held.index(call), None
    with noticing(world, actor, node):
        try:
            if failure != REFUSE:
                reply = await call.run()
            if failure:
                world.story.fault = "a command fails" if failure == REFUSE else "a reply is lost"
                raise CacheFault
        except WouldBlock:
            call.blocked = True
            return
        except Blocked:
            raise
        except Exception as error:
            reply = error
            call.answer.set_exception(error)
        else:
            call.answer.set_result(reply)
        _note_call(world, actor, call, reply)
        reason = world.ledger.operations.get(actor.operation)  # a commit's answer is left there
        node.seen.append((actor.name, which, repr(reply), reason.versions if isinstance(reason, Write) else None))
        if failure == LOSE:
            world.story.note(steps.REDIS, "ran it, but the reply is lost")
        world.settle()
    if call.step != ARRIVES:
        actor.last_commands = () if failure else call.commands
    _notice_spinning(actor, node)


def _notice_spinning(actor: Actor, node: HeldNode) -> None:
    """Code that repeats a command without a sleep, and gets nowhere, need not go on before something changes."""
    held = actor.waiting_on()
    if len(held) != 1 or not isinstance(call := held[0], Call) or call.step not in ("", ARRIVES):
        actor.spins_at = None
    elif call.commands:
        frames = node.full_print() if call.commands == actor.last_commands else None
        call.blocked |= frames is not None and frames == actor.spins_at
        actor.spins_at = frames


def _note_call(world: World, actor: Actor, call: Call, reply: object) -> None:
    node, operation = world.cast.nodes[actor.node], world.ledger.operations.get(actor.operation)
    if call.step not in (ARRIVES, BECOMES_VISIBLE):
        actor.last_call = call.name
    if actor.lap:
        actor.lap.calls.append(call.shape)
    if node.messages.tracks:
        node.note_read(key for command in call.commands if command[0] in CHANGE_NOTHING for key in keys_of(command))
    has_just_committed = isinstance(operation, Write) and operation.has_committed and "COMMIT" in call.step
    world.story.called(actor.name, call, f"v{operation.recorded[0]}" if operation and has_just_committed else reply)


@contextmanager
def noticing(world: World, actor: Actor | None, node: HeldNode | None) -> Iterator[None]:
    """Around anything that happens: afterwards, whoever waits for a change knows of it."""
    changes, held_before = world.traffic.changes, list(actor.held) if actor else []
    contents = world.traffic.keyspace.contents
    is_awaited = node and world.habits.remembers and (world.stage.polls or _has_sleepers(world, node))
    memory = None
    if node and is_awaited:
        memory = node.settled_memory_print("before") if node.last_print is None else node.last_print
    yield
    if node:
        node.last_print = node.settled_memory_print("after") if is_awaited else None
    if world.traffic.changes != changes:
        keys = frozenset(key for key, _, _ in set(contents) ^ set(world.traffic.keyspace.contents))
        world.cast.disturb_callers(actor, node.name if node else None, keys)
        _want_polls(world, actor, None)
    elif node and node.last_print != memory:
        world.cast.disturb(actor, node.name)
        _want_polls(world, actor, node.name)
    if actor and node and actor.lap:
        _close_lap(world, actor, actor.lap, node, held_before)


def _has_sleepers(world: World, node: HeldNode) -> bool:
    for actor in world.cast.actors.values():
        if actor.node == node.name and (
            actor.lap or actor.spins_at is not None or (actor.held and Timer in map(type, actor.held))
        ):
            return True
    return False


def _want_polls(world: World, actor: Actor | None, only_on: str | None) -> None:
    if not world.stage.polls:
        return
    pollers = world.own_nodes if world.habits.remembers else [POLLER]
    if actor and actor.name.endswith(POLLER):
        pollers = [node for node in pollers if node != actor.node]
        if running := world.polls.running.get(actor.node):
            running.did_work = True
        if running and running.outlasted_by & world.ledger.under_way():
            world.story.outlast(float("inf"), QUEUED_JOB)
    is_a_write = actor and isinstance(world.ledger.operations.get(actor.operation), Write)
    for node in pollers:
        if only_on in (None, node) and not (node in world.cast.nodes and world.cast.nodes[node].dead):
            world.polls.want(node, world.ledger.under_way() - {actor.operation} if actor and is_a_write else None)


def _close_lap(world: World, actor: Actor, lap: Lap, node: HeldNode, held_before: list[Call | Timer]) -> None:
    """An actor that is back at the same sleep, and has found nothing to do, need not wake before something changes."""
    new = [held for held in actor.waiting_on() if isinstance(held, Timer) and held not in held_before]
    if not (timer := next((timer for timer in new if timer.place == lap.place), None)):
        return
    actor.lap = None
    actor.busy_laps += lap.did_work
    if not lap.disturbed:
        timer.idle_lap = lap
        timer.is_endless = lap.readings == world.clock.readings and lap.frames == node.full_print()
