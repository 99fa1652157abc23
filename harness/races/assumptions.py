"""What the search takes for granted about a strategy, each tried out on a few schedules of its own."""

from collections import Counter
from collections.abc import Awaitable, Callable

from harness.model.kinds import READ, WRITE
from harness.races import choices, moves
from harness.races.habits import CannotExplore
from harness.races.scenarios import Role
from harness.races.story import Story
from harness.races.world import World

OTHER_DRAWS, MANY_READS, MANY_WRITES = 100, 1100, 110
_NODE, _USER = "another node", 7

NewWorld = Callable[[int], Awaitable[World]]  # with a cold cache, and draws of this salt


async def nothing_outlives_a_schedule(new_world: NewWorld) -> None:
    world = await new_world(0)
    await moves.read_alone(world, "a miss", _NODE, _USER, 0)
    if not world.traffic.queries:
        raise CannotExplore("it keeps values where the nodes share them, such as a file or a standard module")


async def unwatched_draws_decide_nothing(new_world: NewWorld) -> None:
    """With other draws the calls are always the same, or never, as when a key holds a token."""
    seen: Counter[tuple] = Counter()
    for salt in range(1, OTHER_DRAWS + 1):
        world = await new_world(salt)
        for _ in range(moves.MAX_STEPS_ALONE):
            possible = sorted(step for step in choices.steps(world) if step.action != "persist")
            if not await moves.take_first(world, possible):
                break
        for name in ("a miss", "a hit"):
            await moves.read_alone(world, name, _NODE, _USER, 0)
        seen[tuple(call.shape for call in world.story.calls())] += 1
    if len(seen) > 1 and (max(seen.values()) > 1 or len(set(map(len, seen))) > 1):
        raise CannotExplore("random bytes or a UUID, or a random index among many, decide what it does")


async def repetition_changes_nothing(new_world: NewWorld) -> None:
    """A scenario has a few operations, so it misses what a strategy does with a hot key, or every hundredth time."""
    world = await new_world(0)
    for count in range(3):
        hit = await _calls_of(world, READ, f"read {count}")
    for count in range(3, MANY_READS):
        changes = world.traffic.changes
        if await _calls_of(world, READ, f"read {count}") != hit:
            raise CannotExplore(f"it counts: read number {count + 1} of a key takes other steps than those before it")
        if not world.habits.remembers and world.traffic.changes == changes:
            return  # it keeps no count anywhere
    world, writes = await new_world(0), []
    for count in range(MANY_WRITES):
        await _calls_of(world, READ, f"read {count}", node=_NODE if count % 2 else "reader")
        writes.append(await _calls_of(world, WRITE, f"write {count}", _USER + 1 + count))
        if writes[-1] != writes[0]:
            raise CannotExplore(f"it counts: write number {count + 1} of a key takes other steps than the first")


async def _calls_of(world: World, op: int, name: str, user: int = _USER, node: str = _NODE) -> list[str]:
    world.story = Story()
    world.picks.prescribe(())
    await moves.run_alone(world, Role(name, op, user), node)
    calls = [call.name for call in world.story.calls()]
    await moves.calm_down(world)
    world.cast.forget_finished()
    world.ledger.operations.clear()
    return calls
