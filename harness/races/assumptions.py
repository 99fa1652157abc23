"""What the search takes for granted about a strategy, each tried out on a few schedules of its own."""

from collections import Counter
from typing import Protocol

from harness.model.kinds import READ, WRITE
from harness.races import choices, moves
from harness.races.habits import CannotExplore
from harness.races.rehearsal import NODE, USER, Rehearsal
from harness.races.world import World

OTHER_DRAWS, MANY_READS, MANY_WRITES, MANY_PRODUCTS, DAYS = 100, 1100, 110, 24, 31
_WRITES_FOR_TWO_DIGITS = 12


class NewWorld(Protocol):
    async def __call__(self, salt: int = 0, shift_us: int = 0) -> World:
        """With a cold cache, draws of this salt, and a clock that is this far ahead."""


async def nothing_outlives_a_schedule(new_world: NewWorld) -> None:
    world = await new_world()
    await moves.read_alone(world, "a miss", NODE, USER, 0)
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
            await moves.read_alone(world, name, NODE, USER, 0)
        seen[tuple(call.shape for call in world.story.calls())] += 1
    if len(seen) > 1 and (max(seen.values()) > 1 or len(set(map(len, seen))) > 1):
        raise CannotExplore("random bytes or a UUID, or a random index among many, decide what it does")


async def repeated_reads_change_nothing(new_world: NewWorld) -> None:
    """A scenario has a few operations, so it misses what a strategy does with a hot key."""
    rehearsal = Rehearsal(world := await new_world())
    for _ in range(3):
        hit = await rehearsal.alone(READ)
    for count in range(3, MANY_READS):
        changes = world.traffic.changes
        if await rehearsal.alone(READ) != hit:
            raise CannotExplore(f"it counts: read number {count + 1} of a key takes other steps than those before it")
        if not world.habits.remembers and world.traffic.changes == changes:
            return  # reads keep no count anywhere


async def repeated_writes_change_nothing(new_world: NewWorld) -> None:
    rehearsal, outcomes, left = Rehearsal(world := await new_world()), [], []
    for elsewhere in (False, False, True, True):  # a near tier may take an entry only when it hits
        await rehearsal.alone(READ, elsewhere)
    for count in range(1, MANY_WRITES + 1):
        write = await rehearsal.alone(WRITE)
        left.append(world.traffic.keyspace.contents)
        places = (False, True) if count % 3 else (True,)  # a node may also write twice with no read of its own between
        reads = [await rehearsal.alone(READ, elsewhere) for elsewhere in places]
        outcomes.append((write.calls, any(read.is_stale for read in reads)))
        is_as_stale = outcomes[-1][1] == outcomes[0 if count % 3 else 2][1]
        if write.calls != outcomes[0][0] or not is_as_stale:
            raise CannotExplore(f"it counts: write number {count} of a key has another effect than the first")
        keeps_a_count = world.habits.remembers or world.traffic.database.may_lock or left[-1] not in left[:-1]
        if count >= _WRITES_FOR_TWO_DIGITS and not keeps_a_count:
            return


async def more_digits_change_nothing(new_world: NewWorld) -> None:
    """As text, 10 comes before 9. Between the two passes, a late fill meets each of the first writes."""
    for head_start in (0, 1):
        rehearsal, outcomes = Rehearsal(await new_world()), set()
        for _ in range(head_start):
            await rehearsal.alone(WRITE)
        while rehearsal.writes < _WRITES_FOR_TWO_DIGITS:
            await rehearsal.alone(WRITE)
            outcomes.add((await rehearsal.late_fill()).is_stale)
            if len(outcomes) > 1:
                raise CannotExplore(
                    f"a late fill ends differently at write number {rehearsal.writes}; are numbers compared as text?"
                )


async def the_time_of_day_decides_nothing(new_world: NewWorld) -> None:
    """Each day an hour later, and at another minute."""
    outcomes = set()
    for day in range(1, DAYS + 1):
        seconds = day * 25 * 3600 + day * 37 % 60 * 60 + 30
        outcomes.add(await Rehearsal(await new_world(shift_us=seconds * 10**6)).routine())
    if len(outcomes) > 1:
        raise CannotExplore("what it does depends on the time of day or the date")


async def all_keys_are_treated_alike(new_world: NewWorld) -> None:
    if len({await Rehearsal(await new_world(), product).routine() for product in range(MANY_PRODUCTS)}) > 1:
        raise CannotExplore("what it does depends on which key it is given")
