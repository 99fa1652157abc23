"""The reads that the explorer adds to a schedule, to see what its operations have left in the cache."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

from harness.races import moves
from harness.races.choices import Choice
from harness.races.evidence import Evidence
from harness.races.steps import REDIS
from harness.races.world import World

LATER_READER, _LATER_USER, _NEWCOMER = "later reader", 8, "newcomer"


class StuckRead(NamedTuple):
    name: str
    node: str
    product: int


def probes(world: World) -> list[Choice]:
    """Reads that could come now and miss a write. A node in use takes one only if it is shared."""
    scenario = world.scenario
    if not all(world.ledger.has_ended(role.name) for role in scenario.roles if role.user == scenario.session_of):
        return []
    in_use = {world.cast.actors[name].node for name in world.ledger.under_way()} - scenario.shared_nodes
    remembering = [name for name in _remembering_nodes(world) if name not in in_use]
    names = remembering if scenario.has_one_node and remembering else [_NEWCOMER, *remembering]
    return [Choice("probe", name, item) for item in scenario.products if world.ledger.floor(item) for name in names]


async def read(world: World, node: str, product: int, name: str = LATER_READER) -> bool:
    """False if it had to wait for someone."""
    user = _LATER_USER if world.scenario.session_of is None else world.scenario.session_of
    return await moves.read_alone(world, name, node, user, product)


async def read_everywhere(world: World, evidence: Evidence) -> StuckRead | None:
    """Once all has settled: a read that is stale, and stays so."""
    names = (LATER_READER + (f" {number}" if number > 1 else "") for number in count(1))
    world.traffic.database.catch_up()
    await moves.calm_down(world)
    for seconds in [0, *_quiet_spells(world)]:
        if seconds:
            world.story.note(REDIS, f"{seconds:g} s pass")
            await moves.let_pass(world, seconds)
            await moves.calm_down(world)
        if stuck := await _read_on_each_node(world, evidence, names):
            return stuck
    return None


async def outlives_the_ttl(world: World, stuck: StuckRead) -> bool:
    world.picks.prescribe(())
    for name in ("a third of the TTL", "two thirds of the TTL", "after the TTL"):  # a read may renew the entry
        await moves.let_pass(world, world.stage.workload.ttl.total_seconds() / 3 + 0.004)
        await moves.calm_down(world)
        await moves.read_alone(world, name, stuck.node, _LATER_USER, stuck.product)
    return name in world.ledger.accused().never_stale


async def _read_on_each_node(world: World, evidence: Evidence, names: Iterator[str]) -> StuckRead | None:
    # Even without a memory, the node that filled may differ from others, as by its process id.
    nodes = _remembering_nodes(world) or [_NEWCOMER, *world.cast.nodes.keys() & {"reader"}]
    for product in world.scenario.products:
        for node in nodes:
            for is_second_try in (False, True):  # a stale read may start its own repair
                name, changes = next(names), world.traffic.changes
                await read(world, node, product, name)
                if not evidence.culprits(world, only=name):
                    break
                if is_second_try or not (await moves.calm_down(world) or world.traffic.changes != changes):
                    return StuckRead(name, node, product)
    return None


def _quiet_spells(world: World) -> list[float]:
    """In seconds, one after the other: a marker or a window may hide a stale entry until it ends."""
    longest = world.stage.workload.ttl.total_seconds() * 0.9
    ends = {each.ms / 1000 for each in world.traffic.keyspace.lifetimes.of.values() if each.ms / 1000 < longest}
    ends |= {longest} if world.habits.reads_clock else set()
    return [end - start for start, end in pairwise([0, *sorted(ends)])]


def _remembering_nodes(world: World) -> list[str]:
    return [name for name in world.own_nodes if not world.cast.nodes[name].dead] if world.habits.remembers else []
