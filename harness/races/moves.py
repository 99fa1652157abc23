"""Taking one of the possible steps, and running a whole read in the midst of a schedule."""

from datetime import timedelta

from harness.model.kinds import READ
from harness.races import acting, choices, nodes
from harness.races.actors import Actor, Call, Timer
from harness.races.choices import Choice
from harness.races.scenarios import Role
from harness.races.steps import REDIS
from harness.races.story import DELAY, TIME_LIMIT, TTL, Story
from harness.races.world import World
from harness.seam.commands import CHANGE_NOTHING

MAX_STEPS_ALONE = 200
_MAX_LAPS, _DOUBLINGS = 300, 40
_WARM_UP_USER, _ANOTHER_NODE = 9, "another node"


async def begin(world: World, age: timedelta | None, elsewhere: bool = False) -> None:
    """With an `age`, each product was read that long ago, on these nodes or `elsewhere`. Without, the cache is cold."""
    await world.stage.reset()
    for name in world.own_nodes if world.habits.remembers else ():
        await nodes.get(world, name)
    # A near tier may take an entry only when it hits.
    readers = [_ANOTHER_NODE] if elsewhere else 2 * world.own_nodes if world.habits.remembers else ["reader"]
    for product in world.scenario.products if age is not None else ():
        for turn, name in enumerate(readers):
            await read_alone(world, f"warm-up {product} {turn}", name, _WARM_UP_USER, product)
            await calm_down(world)
    await calm_down(world)
    if elsewhere:
        world.cast.kill(world.cast.nodes[_ANOTHER_NODE])  # so that its messages add no steps
        world.loop.settle()
    if age:
        await let_pass(world, age.total_seconds())
    world.ledger.operations.clear()
    world.cast.renew_loops()
    world.story = Story()


async def take(world: World, choice: Choice) -> bool:
    """False if the choice turns out not to exist, such as failing a step that is no cache command."""
    match choice.action:
        case "crash":
            await _crash(world, choice.who)
        case "evict":
            world.story.fault = "a key is evicted"
            await acting.lapse(world, [world.traffic.keyspace.contents[choice.which][0]], "evicts {}")
        case "lapse":
            await _lapse(world, list(world.traffic.keyspace.lifetimes.of)[choice.which])
        case "leap":
            await _leap(world, choice.which / 1000)
        case "outwait":
            return await _outwait(world)
        case "receive":
            node = world.cast.nodes[choice.who]
            await acting.receive(world, node, list(node.mail)[choice.which], is_lost=bool(choice.failure))
        case "persist":
            actor = world.cast.actors[choice.who]
            return await _persist(world, actor, actor.waiting_on()[choice.which])
        case "call":
            actor = world.cast.actors[choice.who]
            return await _call(world, actor, actor.waiting_on()[choice.which], choice.failure)
        case _:
            return await _set_going(world, choice)
    return True


async def read_alone(world: World, name: str, node_name: str, user: int, product: int) -> bool:
    return await run_alone(world, Role(name, READ, user, product=product), node_name)


async def start_alone(world: World, role: Role, node_name: str) -> None:
    node = await nodes.get(world, node_name)
    world.cast.renew_loops()
    with acting.noticing(world, None, node):
        acting.start(world, role, node)
        world.settle()


async def run_alone(world: World, role: Role, node_name: str) -> bool:
    """A whole operation, with nothing between its steps unless it waits for someone. Then the answer is False."""
    await start_alone(world, role, node_name)
    name, was_alone = role.name, True
    for _ in range(MAX_STEPS_ALONE):
        if world.ledger.has_ended(name):
            return was_alone
        actors = [actor for actor in world.cast.actors.values() if actor.operation == name]
        own = [step for actor in actors for step in choices.steps_of(world, actor) if step.action != "persist"]
        was_alone &= bool(own)
        if not await take_first(world, sorted(own) or _for_the_sake_of(world, name)):
            break
    world.habits.limits.add("an operation never finishes")
    return False


async def calm_down(world: World) -> bool:
    """Let background work come to rest. False if there was none."""
    for taken in range(MAX_STEPS_ALONE):
        if not world.polls.wanted and not world.polls.running:
            world.polls.want_the_rest()
        waiting = [step for step in choices.steps(world) if step.action not in ("start", "persist")]
        if not await take_first(world, sorted(waiting)):
            return taken > 0
    return True


async def let_pass(world: World, seconds: float) -> None:
    lifetimes = world.traffic.keyspace.lifetimes
    world.clock.advance_to(world.clock.elapsed_us + round(seconds * 1e6))
    await acting.lapse(world, [key for key, each in lifetimes.of.items() if each.deadline_us <= world.clock.elapsed_us])
    world.cast.disturb(None)


def _for_the_sake_of(world: World, waiter: str) -> list[Choice]:
    """Others go on, and only when none can does a lock lapse or the waiter give up."""
    possible = [step for step in choices.steps(world) if step.action != "start"]
    giving_up = [step for step in possible if step.action == "persist"]
    return [*sorted(step for step in possible if step not in giving_up), *giving_up, Choice("outwait")]


async def take_first(world: World, candidates: list[Choice]) -> bool:
    for choice in candidates:
        if await take(world, choice):
            return True
    return False


async def _set_going(world: World, choice: Choice) -> bool:
    """Beginning or waking, and the first call after it, are one step if nobody else could tell them apart."""
    readings = world.clock.readings
    if choice.action == "wake":
        actor = world.cast.actors[choice.who]
        node, before = world.cast.nodes[actor.node], list(actor.waiting_on())
        told = len(world.story)
        await acting.wake(world, actor, _timer(before[choice.which]))
        if any(_is_for_nothing(held) for held in actor.waiting_on() if held not in before):
            world.story.forget_from(told)
            return False
    else:
        role = next((role for role in world.scenario.roles if role.name == choice.who), None)
        node, before = await nodes.get(world, world.node_of(role) if role else choice.who), []
        if not (node.tasks.alive or world.habits.remembers):
            node.forget_past()
        node.seen.append(choice[:2])
        with acting.noticing(world, None, node):
            if role and choice.action == "start":
                actor = acting.start(world, role, node)
            else:
                actor = acting.deliver(world, node) if choice.action == "deliver" else acting.poll(world, node)
            world.settle()
    if world.is_on_new_ground and not world.habits.remembers:
        nodes.check_habits(world)  # it may remember something only while its first call is under way
    new = [held for held in actor.waiting_on() if held not in before]
    has_told_the_time = world.habits.shares_time and world.clock.readings > readings and choice.action != "poll"
    if len(new) != 1 or isinstance(new[0], Timer) or has_told_the_time or world.has_company(node):
        return not choice.failure
    if not choices.can_run(world, actor, new[0]):
        return not choice.failure
    exists = await _call(world, actor, new[0], choice.failure)
    return exists and not (choice.action == "poll" and world.polls.came_too_early(choice.who) and not choice.failure)


async def _call(world: World, actor: Actor, call: Call | Timer, failure: str) -> bool:
    assert isinstance(call, Call)
    changes_cache = any(command[0] not in CHANGE_NOTHING for command in call.commands)
    if failure and not (changes_cache if failure == acting.LOSE else call.commands):
        return False
    await acting.release(world, actor, call, failure)
    return True


async def _persist(world: World, actor: Actor, sleep: Call | Timer) -> bool:
    """An actor that waits in vain goes on with it, until it gives up or its hour comes. False if it never does."""
    timer = _timer(sleep)
    assert timer.idle_lap
    by_the_clock, waited = timer.idle_lap.readings != world.clock.readings, 0.0
    lapsing = world.traffic.keyspace.lifetimes.still(timer.outlives)
    situation = world.cast.nodes[actor.node].full_print(), world.traffic.state(may_lapse=False), timer.place, lapsing
    told, others = len(world.story), world.ledger.under_way() - {actor.operation}
    for lap in range(0 if situation in world.stage.in_vain else _MAX_LAPS):
        world.story.forget_from(told)
        world.story.note(actor.name, "keeps waiting")
        # The wait doubles, so that any deadline comes soon. Then the clock stops, which shows whether it counts too.
        world.clock.is_stopped = by_the_clock and lap >= _DOUBLINGS
        longer = max(0.001, waited) if by_the_clock and lap < _DOUBLINGS else 0
        waited += timer.seconds + longer
        timer.due_us += round(longer * 1e6)
        following = await _repeat_lap(world, actor, timer)
        world.clock.is_stopped = False
        if not following:
            if others:
                world.story.outlast(waited, DELAY)
            return True
        if (timer := following).is_endless:
            break
    else:
        if situation not in world.stage.in_vain:
            world.habits.limits.add("it waits in a loop that neither ends nor repeats itself")
    world.stage.in_vain.add(situation)
    world.picks.prescribe(())  # so the other ways through these laps need not be tried either
    timer.is_endless = True
    return False


async def _repeat_lap(world: World, actor: Actor, timer: Timer) -> Timer | None:
    """The next idle sleep, or None as soon as the actor does anything else."""
    assert timer.idle_lap
    expected = timer.idle_lap.calls
    await acting.wake(world, actor, timer)
    for shape in expected:
        if not (call := next((c for c in actor.waiting_on() if isinstance(c, Call) and c.shape == shape), None)):
            return None
        await acting.release(world, actor, call)
    return next((held for held in actor.waiting_on() if isinstance(held, Timer) and held.idle_lap), None)


def _is_for_nothing(held: Call | Timer) -> bool:
    """The lap before this sleep made no call and changed nothing, so it is no step."""
    return isinstance(held, Timer) and held.is_endless and held.idle_lap is not None and not held.idle_lap.calls


def _timer(held: Call | Timer) -> Timer:
    assert isinstance(held, Timer)
    return held


async def _outwait(world: World) -> bool:
    """Nobody can move, so time passes until the next key lapses, such as the lock of a node that died."""
    lifetimes = world.traffic.keyspace.lifetimes.of
    if not lifetimes:
        return False
    await let_pass(world, max(0, min(each.deadline_us for each in lifetimes.values()) - world.clock.elapsed_us) / 1e6)
    return True


async def _lapse(world: World, key: bytes) -> None:
    lifetimes = world.traffic.keyspace.lifetimes
    world.story.fault = "a TTL runs out"
    is_lag = world.scenario.condition == "replica"
    world.story.outlast((lifetimes.of[key].ms if is_lag else lifetimes.slowness_ms(key)) / 1000, TTL)
    if world.observes_time:
        world.clock.advance_to(lifetimes.of[key].deadline_us)
    await acting.lapse(world, lifetimes.lapsing_with(key))


async def _leap(world: World, seconds: float) -> None:
    """For limits that the code keeps by itself."""
    world.story.fault = "a time limit runs out"
    if world.ledger.under_way() or world.scenario.condition == "replica":
        world.story.outlast(seconds, TIME_LIMIT)
    world.story.note(REDIS, "a day passes" if seconds * 1000 == choices.DAY_MS else f"{seconds:g} s pass")
    await let_pass(world, seconds)


async def _crash(world: World, name: str) -> None:
    world.story.fault = "the writer's timer dies with its node" if world.ledger.has_ended(name) else "the writer dies"
    world.story.note(name, "its node dies")
    world.polls.wanted.pop(name, None)
    with acting.noticing(world, None, None):
        world.cast.kill(world.cast.nodes[name])
        world.loop.settle()
    world.cast.nodes[name].seen.append("dies")
