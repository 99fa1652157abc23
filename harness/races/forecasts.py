"""What a step leads to, known without a replay.

Nodes meet only at the servers. So a node's step depends on that node and on what all share, and what it does to another
node depends on that node and on the news that reaches it. Each is found out once, by taking the step, and then holds
whatever the remaining nodes have done. Every replay checks the forecasts that led to it.
"""

from collections.abc import Hashable
from typing import NamedTuple

from harness.races import choices, outlook
from harness.races.choices import Choice
from harness.races.outlook import Outlook
from harness.races.picks import Picked
from harness.races.world import World

_BLANK = -1  # the state of a node that might as well not have started


class Sketch(NamedTuple):
    """A world, with a number for each of its pieces."""

    shared: int
    nodes: dict[str, int]


class Outcome(NamedTuple):
    sketch: Sketch | None  # None if the step turned out not to exist
    others: list[Picked]  # the ways that branch off from this one
    told: int = 0  # lines that it adds to the story


class _Effect(NamedTuple):
    others: list[Picked]
    shared: int | None = None
    own: int | None = None
    news: int | None = None
    told: int = 0


class Forecasts:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._state_of: dict[int, int] = {}  # by piece; a piece also holds details that pruning leaves out
        self._owners: dict[Choice, str] = {}
        self._outlooks: dict[tuple[int, int | None], Outlook] = {}
        self._effects: dict[tuple[int, int | None, Choice, Picked], _Effect] = {}
        self._reactions: dict[tuple[int, int], int] = {}

    def sketch(self, world: World) -> Sketch:
        nodes = {name: self._piece(*world.node_state(name)) for name in world.cast.nodes}
        return Sketch(self._piece(*world.shared_state()), nodes)

    def state(self, sketch: Sketch) -> Hashable:
        """Schedules that reach the same state have the same futures and verdicts."""
        return frozenset((_BLANK, self._state_of[sketch.shared], *map(self._state_of.get, sketch.nodes.values())))

    def outlook(self, sketch: Sketch) -> Outlook | None:
        try:
            return outlook.joined([self._outlooks[sketch.shared, piece] for piece in (None, *sketch.nodes.values())])
        except KeyError:
            return None

    def note_outlook(self, sketch: Sketch, world: World, seen: Outlook) -> bool:
        """False if it goes against an earlier one."""
        own: dict[int | None, set[Choice]] = {piece: set() for piece in (None, *sketch.nodes.values())}
        for choice in (*seen.steps, *seen.mishaps, *seen.views):
            self._owners[choice] = choices.node_of(world, choice)
            own[sketch.nodes.get(self._owners[choice])].add(choice)
        parts = {piece: outlook.part(seen, its) for piece, its in own.items()}
        return all(self._outlooks.setdefault((sketch.shared, piece), part) == part for piece, part in parts.items())

    def outcome(self, before: Sketch, choice: Choice, picked: Picked) -> Outcome | None:
        owner = self._owners.get(choice, "")
        effect = self._effects.get((before.shared, before.nodes.get(owner), choice, picked))
        if effect is None or effect.shared is None:
            return effect and Outcome(None, effect.others)
        nodes = dict(before.nodes)
        for name, piece in before.nodes.items():
            if name != owner and effect.news is not None:
                if (reaction := self._reactions.get((piece, effect.news))) is None:
                    return None
                nodes[name] = reaction
        if effect.own is not None:
            nodes[owner] = effect.own
        return Outcome(Sketch(effect.shared, nodes), effect.others, effect.told)

    def note_outcome(self, before: Sketch, choice: Choice, picked: Picked, seen: Outcome, news: Hashable) -> bool:
        """False if it goes against an earlier one, or a node has changed for no reason."""
        owner, after = self._owners.get(choice, ""), seen.sketch
        effect, agrees = _Effect(seen.others), True
        if after:
            number = None if news is None else self._number(news)
            effect = _Effect(seen.others, after.shared, after.nodes.get(owner), number, seen.told)
            for name in after.nodes.keys() - {owner}:
                was, now = before.nodes.get(name), after.nodes[name]
                expected = was if number is None or was is None else self._reactions.setdefault((was, number), now)
                agrees &= now == expected
        known = self._effects.setdefault((before.shared, before.nodes.get(owner), choice, picked), effect)
        return agrees and known == effect

    def _piece(self, state: Hashable, details: Hashable) -> int:
        number = _BLANK if state is None else self._number(state)
        piece = self._number((number, details))
        self._state_of[piece] = number
        return piece

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))
