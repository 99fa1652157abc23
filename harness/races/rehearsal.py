"""Operations on one product in a fixed order, so that one such schedule can be compared with another."""

from typing import NamedTuple

from harness.model.kinds import READ, WRITE
from harness.races import choices, moves
from harness.races.scenarios import Role
from harness.races.story import Story
from harness.races.world import World
from harness.seam.operations import SELECT_VALUE, Read

NODE, USER = "another node", 7


class Outcome(NamedTuple):
    calls: tuple[str, ...]  # by name, since keys may hold tokens or times
    is_stale: bool


class Rehearsal:
    def __init__(self, world: World, product: int = 0) -> None:
        self.writes = self._operations = 0
        self._world, self._product = world, product
        self._readers_node = NODE if world.scenario.has_one_node else "reader"

    async def routine(self) -> tuple[Outcome, ...]:
        return (
            await self.late_fill(),
            await self.alone(READ),
            await self.alone(WRITE),
            await self.alone(READ, elsewhere=True),
        )

    async def alone(self, op: int, elsewhere: bool = False) -> Outcome:
        """An operation on the writers' node or `elsewhere`, and the background work that it sets off."""
        world, role = self._world, self._role(op)
        world.story = Story()
        world.picks.prescribe(())
        await moves.run_alone(world, role, self._readers_node if elsewhere else NODE)
        operation = world.ledger.operations[role.name]
        is_stale = isinstance(operation, Read) and (operation.version_returned or 0) < world.ledger.floor(role.product)
        outcome = Outcome(self._calls(), is_stale)
        await self._calm_down()
        return outcome

    async def late_fill(self) -> Outcome:
        """A reader loads, a whole write passes, and the reader goes on. Is the next read stale?"""
        world, reader = self._world, self._role(READ)
        world.story = Story()
        world.picks.prescribe(())
        await moves.start_alone(world, reader, self._readers_node)
        for _ in range(moves.MAX_STEPS_ALONE):
            own = [step for step in choices.steps(world) if step.action == "call" and step.who == reader.name]
            if SELECT_VALUE in self._calls() or not await moves.take_first(world, own):
                break
        await moves.run_alone(world, self._role(WRITE), NODE)
        calls = self._calls()
        await self._calm_down()
        return Outcome(calls, (await self.alone(READ, elsewhere=True)).is_stale)

    def _role(self, op: int) -> Role:
        self._operations += 1
        self.writes += op == WRITE
        user = USER + self.writes if op == WRITE else USER  # a writer's number is its write's too
        return Role(f"operation {self._operations}", op, user, product=self._product)

    def _calls(self) -> tuple[str, ...]:
        return tuple(call.name for call in self._world.story.calls())

    async def _calm_down(self) -> None:
        await moves.calm_down(self._world)
        self._world.cast.forget_finished()
        self._world.ledger.operations.clear()
