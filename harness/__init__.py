"""stalebench. The names here are all that a strategy file needs."""

from harness.feed import Event, Feed
from harness.promise import ANYTHING, WITHIN_TTL, Promise
from harness.strategy import Change, Group, Query, RolledBack, Strategy, Wrapper
from harness.units import Duration
from harness.values import version_of

__all__ = [
    "ANYTHING",
    "WITHIN_TTL",
    "Change",
    "Duration",
    "Event",
    "Feed",
    "Group",
    "Promise",
    "Query",
    "RolledBack",
    "Strategy",
    "Wrapper",
    "version_of",
]
