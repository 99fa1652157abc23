"""stalebench. The names here are all that a strategy file needs."""

from harness.base.units import Duration
from harness.feed import Event, Feed
from harness.model.layout import Group
from harness.model.values import version_of
from harness.promise import ANYTHING, WITHIN_TTL, Promise
from harness.strategy import Change, Query, RolledBack, Strategy, Wrapper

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
