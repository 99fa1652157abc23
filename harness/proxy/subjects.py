"""Which subject each Redis key is about. A name may be a hash, so the evidence is what was under way when it was used.

If `q:5f3a` is read on node 1 during reads of products 7 and 9, and on node 2 during those of 7 and 4, it is 7's.
A key that no one subject explains, such as a table's version, is shared.
"""

from collections.abc import Collection
from dataclasses import dataclass

from harness.proxy.under_way import Timeline, UnderWay, WireCall
from harness.results.records import WireKind

_MOST_ABSENCES = 0.1  # of a key's uses; an operation that has timed out may still make calls


@dataclass(slots=True)
class _Evidence:
    absences: dict[int, int]  # for each subject that may still be the one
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
        return [subject for subject, absences in self.absences.items() if absences == fewest and is_enough]


class Subjects:
    def __init__(self, timeline: Timeline) -> None:
        """Looks count before changes, since a timer changes a key when its write is long over."""
        evidence: dict[int, dict[int, _Evidence]] = {WireKind.LOOK: {}, WireKind.CHANGE: {}}
        for call, now in timeline:
            if (by_key := evidence.get(call.kind)) is not None and (now.reads.every or now.writes.every):
                if call.redis_key not in by_key:
                    named = [subject for subject in call.hints if now.has(subject)]
                    by_key[call.redis_key] = _Evidence(dict.fromkeys(named or [*now.reads.of, *now.writes.of], 0))
                by_key[call.redis_key].add(now)
        self.looked_at: Collection[int] = evidence[WireKind.LOOK].keys()
        self._of_key = {key: each.best() for key, each in (evidence[WireKind.CHANGE] | evidence[WireKind.LOOK]).items()}

    def of(self, call: WireCall, now: UnderWay) -> list[int]:
        """None for a shared key, and several if the evidence leaves it open."""
        known = self._of_key.get(call.redis_key, []) if call.redis_key else []
        if call.redis_key in self.looked_at:
            return known
        named = [subject for subject in call.hints if subject >= 0]
        return [subject for subject in named if now.has(subject)] or (named if len(named) == 1 else known)
