"""Putting objects back as they were, which is far quicker than importing their modules again.

It knows only the common kinds. Whoever uses it must check the result.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from random import Random
from types import CellType, MemberDescriptorType
from typing import Any

Undo = Callable[[], object]
_FILLS: dict[Any, Any] = {list: list.extend, deque: deque.extend, set: set.update}
_UNSET = object()
_CACHED_FUNCTION = type(cache(int))


def of(thing: Any) -> Iterator[Undo]:
    """For the object itself, without its parts. No method of a subclass is called."""
    kind = type(thing)
    if issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        yield partial(_refill_mapping, base, thing, list(base.items(thing)))
    for collection, fill in _FILLS.items():
        if issubclass(kind, collection):
            yield partial(_refill, collection, fill, thing, list(collection.__iter__(thing)))
    if kind is CellType:
        with suppress(ValueError):  # it is empty
            yield partial(setattr, thing, "cell_contents", thing.cell_contents)
    if kind is _CACHED_FUNCTION:
        yield thing.cache_clear
    if issubclass(kind, Random) and vars(thing).get("is_seeded"):
        yield partial(Random.setstate, thing, Random.getstate(thing))
    if issubclass(kind, dict | Random) and hasattr(thing, "__dict__"):  # any other object's is among its parts
        yield from of(vars(thing))
    for holder in kind.__mro__:
        for slot in vars(holder).values() if "__slots__" in vars(holder) else ():
            if type(slot) is MemberDescriptorType:
                yield partial(_set_slot, slot, thing, _in_slot(slot, thing))


def rebind(holder: Any, before: dict[str, Any]) -> None:
    """The names in a module, a class or a function."""
    for name in vars(holder).keys() - before.keys():
        delattr(holder, name)
    for name, value in before.items():
        if vars(holder).get(name, _UNSET) is not value:
            setattr(holder, name, value)


def _refill_mapping(base: Any, thing: Any, items: list[tuple[Any, Any]]) -> None:
    base.clear(thing)
    for key, value in items:
        base.__setitem__(thing, key, value)


def _refill(base: Any, fill: Any, thing: Any, items: list[Any]) -> None:
    base.clear(thing)
    fill(thing, items)


def _in_slot(slot: Any, thing: Any) -> Any:
    try:
        return slot.__get__(thing)
    except AttributeError:
        return _UNSET


def _set_slot(slot: Any, thing: Any, value: Any) -> None:
    if value is not _UNSET:
        slot.__set__(thing, value)
    elif _in_slot(slot, thing) is not _UNSET:
        slot.__delete__(thing)
