"""Which subject each Redis key is about. A name may be a hash, so the evidence is what was under way when it was used.

If `q:5f3a` is read on node 1 during reads of products 7 and 9, and on node 2 during those of 7 and 4, it is 7's.
A key that no one subject explains, such as a table's version, is shared.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from harness.model.kinds import NONE
from harness.proxy.under_way import Timeline, UnderWay, WireCall
from harness.results.records import WireKind

_CROWD = 12  # among more subjects than this, a name is taken at its word
_MOST_ABSENCES = 0.1  # of a key's uses; an operation that has timed out may still make calls


@dataclass(slots=True)
class _Evidence:
    absences: dict[int, int]  # for each subject that may still be the one
    named: list[int]
    uses: int = 0

    def add(self, now: UnderWay) -> None:
        self.uses += 1
        for subject in [each for each in self.absences if not now.has(each)]:
            self.absences[subject] += 1
            if self.absences[subject] > 1 + _MOST_ABSENCES * self.uses:
                del self.absences[subject]

    def best(self) -> list[int]:
        fewest = min(self.absences.values(), default=0)
        is_enough = fewest <= _MOST_ABSENCES * self.uses
        best = [subject for subject, absences in self.absences.items() if absences == fewest and is_enough]
        return [subject for subject in best if subject in self.named] or best


class Subjects:
    def __init__(self, timeline: Timeline) -> None:
        """Looks count before changes, since a timer changes a key when its write is long over."""
        hints = {call.redis_key: call.hints for call in timeline.calls if call.redis_key}
        keys_naming = Counter(subject for each in hints.values() for subject in each)
        self._mean_nothing = {NONE, *(each for each, keys in keys_naming.items() if keys > max(10, len(hints) / 2))}
        evidence: dict[int, dict[int, _Evidence]] = {WireKind.LOOK: {}, WireKind.CHANGE: {}}
        for call, now in timeline:
            if (by_key := evidence.get(call.kind)) is not None and (now.reads.every or now.writes.every):
                if call.redis_key not in by_key:
                    by_key[call.redis_key] = self._first_evidence(call, now)
                by_key[call.redis_key].add(now)
        self.looked_at: Collection[int] = evidence[WireKind.LOOK].keys()
        self._of_key = {key: each.best() for key, each in (evidence[WireKind.CHANGE] | evidence[WireKind.LOOK]).items()}

    def of(self, call: WireCall, now: UnderWay) -> list[int]:
        """None for a shared key, and several if the evidence leaves it open."""
        known = self._of_key.get(call.redis_key, []) if call.redis_key else []
        if call.redis_key in self.looked_at:
            return known
        named = self._named(call)
        return [subject for subject in named if now.has(subject)] or (named if len(named) == 1 else known)

    def _named(self, call: WireCall) -> list[int]:
        """Without a number that most keys have, such as the 1 of Django's prefix."""
        return [subject for subject in call.hints if subject not in self._mean_nothing]

    def _first_evidence(self, call: WireCall, now: UnderWay) -> _Evidence:
        named, is_crowded = self._named(call), len(now.reads.of) + len(now.writes.of) > _CROWD
        present = [subject for subject in named if now.has(subject)] if is_crowded else []
        return _Evidence(dict.fromkeys(present or [*now.reads.of, *now.writes.of], 0), named)
