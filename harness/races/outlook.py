"""What the search has to know of a state, to go on from it."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from harness.races import choices, later_reads
from harness.races.choices import Choice
from harness.races.world import World


class Standing(NamedTuple):
    """What concerns no node in particular."""

    is_over: bool
    pause: float
    fault: str
    probes: list[Choice]


class Outlook(NamedTuple):
    standing: Standing
    steps: list[Choice]
    mishaps: list[Choice]
    views: dict[Choice, Hashable]  # for each probe


def of(world: World) -> Outlook:
    story, steps, is_over = world.story, choices.steps(world), not world.ledger.under_way()
    probes = later_reads.probes(world)
    views: dict[Choice, Hashable] = {
        probe: (world.view(probe.who, probe.which), story.outlasted_ttl) for probe in probes
    }
    return Outlook(Standing(is_over, story.pause, story.fault, probes), steps, choices.mishaps(world, steps), views)


def part(whole: Outlook, own: set[Choice]) -> Outlook:
    steps, mishaps = ([choice for choice in each if choice in own] for each in (whole.steps, whole.mishaps))
    return Outlook(whole.standing, steps, mishaps, {probe: view for probe, view in whole.views.items() if probe in own})


def joined(parts: Sequence[Outlook]) -> Outlook:
    steps = sorted((choice for each in parts for choice in each.steps), key=choices.rank)
    mishaps = sorted((choice for each in parts for choice in each.mishaps), key=choices.rank)
    return Outlook(parts[0].standing, steps, mishaps, {key: view for each in parts for key, view in each.views.items()})
