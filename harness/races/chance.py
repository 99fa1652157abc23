"""Random draws. One that decides something is tried on each side of every number that it is compared with. A token is
just different from all others."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from hashlib import shake_128
from itertools import pairwise
from typing import Any

from harness.races.habits import Habits
from harness.races.picks import Picks

FEW = 8  # up to so many outcomes, all are tried
_BRANCHES_IN_A_LOOP = 3
_TOKEN = 2**16  # from so many, it is a token until it is compared


class Chance:
    def __init__(self, picks: Picks, habits: Habits, salt: int = 0) -> None:
        self._picks, self._habits, self._salt = picks, habits, salt
        self._draws: Counter[str] = Counter()
        self._decided: Counter[tuple[str, Hashable]] = Counter()

    def details(self, who: str) -> Hashable:
        return self._draws[who], frozenset(each for each in self._decided.items() if each[0][0] == who)

    def random_bytes(self, who: str, size: int) -> bytes:
        self._habits.draws_unwatched = True
        return self._unique(who, size)

    def _unique(self, who: str, size: int) -> bytes:
        self._draws[who] += 1
        return shake_128(f"{who} {self._draws[who]} {self._salt}".encode()).digest(size)

    def token(self, who: str, outcomes: int) -> int:
        return int.from_bytes(self._unique(who, outcomes.bit_length() // 8 + 8)) % outcomes

    def one_of(self, who: str, place: Hashable, outcomes: int) -> int:
        return self._picks.pick(outcomes) if self._is_early(who, place) else self.token(who, outcomes)

    def fraction(self, who: str, place: Hashable) -> float:
        return _Fraction.of(self._representative(who, place), self, place, 1, 0)

    def below(self, who: str, place: Hashable, outcomes: int) -> int:
        if outcomes <= FEW:
            return self.one_of(who, place, outcomes)
        if outcomes >= _TOKEN and not self._habits.thresholds.get(place):
            value = self.token(who, outcomes)
        else:
            value = min(int(self._representative(who, place) * outcomes), outcomes - 1)
        return _Whole.of(value, self, place, outcomes, 0)

    def compared(self, place: Hashable, threshold: float) -> None:
        known = self._habits.thresholds.setdefault(place, set())
        if not 0 < threshold < 1 or round(threshold, 12) in known:
            return
        if len(known) < FEW:
            self._habits.add(known, round(threshold, 12))
        else:
            self._habits.limits.add("it compares a random number with too many others")

    def is_at_its_seed(self) -> bool:
        return bool(self._picks.pick(2))

    def remainder(self, modulus: int) -> int:
        return self._picks.pick(modulus)

    def _is_early(self, who: str, place: Hashable) -> bool:
        """A loop that draws again and again makes a token, or jitter, unless it compares what it draws."""
        self._decided[who, place] += 1
        return self._decided[who, place] <= (_BRANCHES_IN_A_LOOP if self._habits.thresholds.get(place) else 1)

    def _representative(self, who: str, place: Hashable) -> float:
        """Near 0, near 1, or between two thresholds; and never twice the same, in case it serves as a token."""
        unique = self.token(who, 2**40) / 2**40
        is_unwatched = not self._habits.thresholds.get(place)
        self._habits.draws_unwatched |= is_unwatched
        if not self._is_early(who, place) or (is_unwatched and self._salt):
            return unique
        spans = list(pairwise([0, *(sorted(self._habits.thresholds.get(place, ())) or [0.5]), 1]))
        chosen = self._picks.pick(len(spans))
        within = 0.002 if chosen == 0 else 0.99 if chosen == len(spans) - 1 else 0.5
        low, high = spans[chosen]
        return low + (high - low) * (within + 0.008 * unique)


class _Watched:
    """A number that tells what it is compared with. It is `scale` times a draw from 0 to 1, plus `offset`."""

    plain: Any
    _origin: tuple[Chance, Hashable, float, float]

    @classmethod
    def of(cls, value: Any, chance: Chance, place: Hashable, scale: float, offset: float) -> Any:
        number = cls(value)  # type: ignore[call-arg]
        number._origin = chance, place, scale, offset
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plain, (self.plain(repr(self)),)

    def _note(self, other: Any) -> None:
        chance, place, scale, offset = self._origin
        if type(other) in (int, float) and scale:
            chance.compared(place, (other - offset) / scale)

    def _derived(self, result: Any, rule: Callable[[float], float]) -> Any:
        chance, place, scale, offset = self._origin
        kind = _Whole if isinstance(result, int) else _Fraction
        return kind.of(result, chance, place, rule(scale + offset) - rule(offset), rule(offset))


class _Fraction(_Watched, float):
    plain = float

    def __round__(self, digits: Any = None) -> Any:
        return (self + 0.5).__int__() if digits is None and self.real >= 0 else round(self.real, digits)

    def __floor__(self) -> int:
        return self.__int__() if self.real >= 0 else math.floor(self.real)

    def __int__(self) -> int:
        chance, place, scale, offset = self._origin
        if abs(scale) <= FEW:  # it may well be an index
            for whole in range(int(min(offset, offset + scale)), int(max(offset, offset + scale)) + 1):
                self._note(whole)
        return _Whole.of(float.__int__(self), chance, place, scale, offset)


class _Whole(_Watched, int):
    plain = int

    def __mod__(self, modulus: Any) -> Any:
        is_branch = type(modulus) is int and 0 < modulus <= FEW
        return self._origin[0].remainder(modulus) if is_branch else self._folded(int.__mod__(self, modulus), modulus)

    def __bool__(self) -> bool:
        return self != 0

    def __and__(self, mask: Any) -> Any:
        return (
            self % (mask + 1) if type(mask) is int and mask > 0 and not mask & (mask + 1) else int.__and__(self, mask)
        )

    def _folded(self, remainder: Any, modulus: Any) -> Any:
        chance, place = self._origin[:2]
        return (
            chance.below("a remainder", (place, modulus), modulus)
            if type(modulus) is int and modulus > 0
            else remainder
        )


def _comparison(name: str) -> Callable[[Any, Any], bool]:
    def compare(number: Any, other: Any) -> bool:
        is_whole = isinstance(number, int) and type(other) is int
        # A whole number n stands for the draws from n up to n + 1.
        edges = {"lt": [0], "ge": [0], "le": [1], "gt": [1]}.get(name, [0, 1]) if is_whole else [0]
        if name not in ("eq", "ne") or (is_whole and number._origin[2] < _TOKEN):
            for edge in edges:
                number._note(other + edge if is_whole else other)
        return getattr(operator, name)(_plain(number), _plain(other))

    return compare


def _arithmetic(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    def calculate(number: Any, other: Any) -> Any:
        def rule(value: Any) -> Any:
            return getattr(operator, name)(*((_plain(other), value) if reflected else (value, _plain(other))))

        result = rule(_plain(number))
        return number._derived(result, rule) if type(other) in (int, float) else result

    return calculate


def _plain(number: Any) -> Any:
    return number.real if type(number) in (_Fraction, _Whole) else number


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(_Watched, f"__{_name}__", _comparison(_name))
for _name in ("add", "sub", "mul"):
    setattr(_Watched, f"__{_name}__", _arithmetic(_name, reflected=False))
    setattr(_Watched, f"__r{_name}__", _arithmetic(_name, reflected=True))
_Watched.__truediv__ = _arithmetic("truediv", reflected=False)  # type: ignore[operator]
_Watched.__hash__ = lambda number: hash(_plain(number))  # type: ignore[method-assign, assignment]
