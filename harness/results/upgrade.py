"""Brings stored results up to today's format as they are read. Nothing else knows that there were older ones.

A figure that an older format lacks is null. A workload key that it lacks takes its default, so a new key whose default
changes what a run does needs a step here that gives old results the value they ran with.
"""

import re
from collections.abc import Callable
from typing import Any

from harness.results.facts import FORMAT
from harness.results.records import CAUSES

Content = dict[str, Any]

# What "whatever fails" meant in format 1.
_CONDITIONS_1 = frozenset(
    {"external_write", "cache_errors", "cache_outage", "node_crash", "feed_outage", "rollback", "eviction", "replica"}
)
_COLUMNS_1 = {
    "history": (
        "op", "outcome", "source", "node", "user", "key", "page", "category", "version", "category_version", "write_id",
        "due_ns", "start_ns", "commit_ns", "end_ns", "lag_ns", "measured",
    ),
    "calls": (
        "call", "actor", "result", "source", "node", "user", "write_id", "command", "redis_key", "subject", "page",
        "version", "loaded_ns", "sent_ns", "done_ns",
    ),
}  # fmt: skip
KEYS_1 = (
    "duration", "warmup", "seed", "users", "rate", "workers", "nodes", "db_connections", "cache_client", "keys", "skew",
    "value_size", "categories", "page_size", "ttl", "timeout", "mix", "read_back", "sample_rate", "delays", "faults",
    "eviction", "strategies", "thresholds",
)  # fmt: skip


def summary(content: Content) -> Content:
    if content["format"] == 1:
        _summary_1_to_2(content)
    _require_keys(content["settings"] | dict.fromkeys(("seed", "strategies", "thresholds")), "settings")
    content["stale"]["causes"] = dict.fromkeys(CAUSES, 0) | content["stale"]["causes"]  # a newer one was `unknown`
    return content | {"format": FORMAT}


def facts(content: Content, workload_1: Callable[[], Content]) -> Content:
    """Format 1 kept the workload outside run.json, and `workload_1` fetches it."""
    if content["format"] == 1:
        workload = workload_1()
        _require_keys(workload, "config")
        observed = _observed_1_to_2(content, workload) if content["complete"] else None
        content |= {"history_format": 1, "config": workload, "observed": observed}
        content |= {"code_files": {}, "feed_sees_external_writes": None}
    _require_keys(content["config"], "config")
    return content | {"format": FORMAT}


def has_column(history_format: int, file: str, name: str) -> bool:
    """A column that came later reads as null."""
    return history_format > 1 or name in _COLUMNS_1[file]


def _require_keys(workload: Content, place: str) -> None:
    """A default must not stand in for a setting that the run had."""
    for name in KEYS_1:
        if name not in workload:
            raise KeyError(f"{place}.{name}")


def _name_dead_nodes(firings: list[Content], workload: Content) -> None:
    """In format 1, crashes took the nodes in turn."""
    for firing in firings:
        if "nodes" in firing["hit"]:
            firing["node"] = (firing["fault"] + firing["number"]) % workload["nodes"]


def _observed_1_to_2(content: Content, workload: Content) -> Content:
    for worker in content["workers"]:
        worker |= {"feed_heard_all": worker["drained"], "code_files": {}, "foreign_files": []}
        _name_dead_nodes(worker["firings"], workload)
    if content["serial"]:
        _serial_1_to_2(content["serial"])
        content["serial"] |= {"shares_memory": None, "entry_expires": None}
    return content | {"calls": None}


def _summary_1_to_2(content: Content) -> None:
    content["code_files"] = {}
    content["ops"]["queued"] = None
    content["stale"] |= {"age_cut_short": None, "age_bound_ms": None}
    if content["feed"]:
        content["feed"] |= {"waiting": None, "lost": None}
    if content["serial"]:
        _serial_1_to_2(content["serial"])
    for fault in content["faults"]:
        for firing in fault["firings"]:
            firing["stale_reads"] = None
    for episode in content["worst"]:
        episode["cut_short"] = None
    for promise in content["promises"]:
        promise["despite"] = _despite_1(promise["text"])
    for threshold in content["thresholds"]:
        threshold["cut_short"] = False


def _serial_1_to_2(serial: Content) -> None:
    if serial["entry_bytes"] == 0 and serial["hit"]["queries"] == 0:  # it hit, so the entry was there and not seen
        serial["entry_bytes"] = None


def _despite_1(text: str) -> list[str]:
    named = _CONDITIONS_1.intersection(re.findall(r"\w+", text))
    return sorted(named if "with no faults" in text else _CONDITIONS_1 - named)
