"""The fast checker against the definitions, written out naively."""

import doctest
import importlib
import pkgutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import compare, verify
from harness.model.kinds import EXTERNAL_WRITE, NONE, PAGE, READ, WRITE
from harness.results.records import ERROR, OK, UNSETTLED
from harness.verify import curves, staleness
from harness.verify.history import History
from harness.verify.interval import stale_rate_interval


def worked_examples():
    for package in (verify, compare):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            found = doctest.DocTestFinder().find(importlib.import_module(module.name))
            yield from (each for each in found if each.examples)


@pytest.mark.parametrize("example", list(worked_examples()), ids=lambda example: example.name)
def test_worked_examples(example):
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


def write(version, start, commit, end, **more):
    times = {"start_ns": start, "commit_ns": commit, "end_ns": end}
    return {"op": WRITE, "user": 9, "version": version, "write_id": version, **times, **more}


def read(version, start, **more):
    write_id = 0 if version == 1 else version
    return {"op": READ, "version": version, "write_id": write_id, "start_ns": start, "end_ns": start + 1, **more}


@pytest.mark.parametrize(
    ("rows", "doubt", "stale", "behind"),
    [
        ([write(2, 0, 5, 10), read(1, 11)], 0, True, True),
        ([write(2, 0, 5, 10), read(1, 10)], 0, False, True),
        ([write(2, 0, 5, 10), read(1, 5)], 0, False, False),
        ([write(2, 0, 5, 10), read(2, 11)], 0, False, False),
        ([write(2, 0, 5, 10, key=1), read(1, 11)], 0, False, False),
        ([write(2, 0, 5, 99), write(3, 6, 7, 8), read(1, 9)], 0, True, True),
        ([write(2, 0, 5, 10, outcome=ERROR), read(1, 11)], 0, True, True),
        ([write(NONE, 0, NONE, 10, outcome=ERROR), read(1, 11)], 0, False, False),
        ([write(2, 0, 5, 10), read(1, 13)], 3, False, True),
        ([write(2, 0, 5, 10), read(1, 14)], 3, True, True),
    ],
)
def test_boundaries(rows, doubt, stale, behind):
    verdicts = staleness.check(History.of(rows), doubt)
    assert (verdicts.stale[0], verdicts.behind[0]) == (stale, behind)


@pytest.mark.parametrize(("outcome", "wrong"), [(ERROR, 1), (UNSETTLED, 0)])
def test_a_value_that_was_never_committed_is_wrong_unless_that_is_unknown(outcome, wrong):
    failed = write(NONE, 0, NONE, 2, write_id=77, outcome=outcome)
    history = History.of([failed, write(2, 3, 4, 5), read(2, 6, write_id=77), read(2, 8)])
    assert staleness.wrong_values(history, staleness.check(history)) == wrong


@st.composite
def histories(draw):
    """Users work one operation after another on three products in two categories, with many tied times."""
    rows, small = [], st.integers(0, 2)
    for user in range(3):
        now = 0
        for op in draw(st.lists(st.sampled_from([READ, READ, PAGE, WRITE, WRITE, EXTERNAL_WRITE]), max_size=7)):
            start = now + draw(small)
            commit = start + 1 + draw(small)
            now = commit + draw(small)
            key = draw(st.integers(0, 1 if op == PAGE else 2))
            outcome = draw(st.sampled_from([OK, OK, OK, ERROR]))
            row = {"op": op, "user": user, "key": key, "category": key % 2, "outcome": outcome, "version": NONE}
            rows.append(row | {"start_ns": start, "commit_ns": commit, "end_ns": now, "write_id": len(rows) + 1})
    made = {}
    for row in sorted(rows, key=lambda row: row["commit_ns"]):
        if row["op"] in (WRITE, EXTERNAL_WRITE) and (row["outcome"] == OK or draw(st.booleans())):
            for subject, column in (((READ, row["key"]), "version"), ((PAGE, row["category"]), "category_version")):
                made.setdefault(subject, []).append(row)
                row[column] = len(made[subject]) + 1
    for row in rows:
        if row["op"] in (READ, PAGE) and row["outcome"] == OK:
            begun = [each for each in made.get((row["op"], row["key"]), []) if each["start_ns"] < row["end_ns"]]
            source = draw(st.sampled_from([None, *begun]))
            column = "version" if row["op"] == READ else "category_version"
            row["version"], row["write_id"] = (source[column], source["write_id"]) if source else (1, 0)
            row["write_id"] += 100 * draw(st.sampled_from([0] * 9 + [1]))
    return rows


def naive(rows, reading):
    column, place = ("version", "key") if reading["op"] == READ else ("category_version", "category")
    writes = [row for row in rows if "category_version" in row and row[place] == reading["key"]]
    newer = [row for row in writes if row[column] > reading["version"]]
    earlier = [row for row in rows[: rows.index(reading)] if row["user"] == reading["user"]]

    def committed(row):
        return (row["version"], row["write_id"]) in [(1, 0), *((each[column], each["write_id"]) for each in writes)]

    same_reads = [
        row for row in earlier if (row["op"], row["key"], row["outcome"]) == (reading["op"], reading["key"], OK)
    ]
    return {
        "stale": any(row["end_ns"] < reading["start_ns"] for row in newer),
        "behind": any(row["commit_ns"] < reading["start_ns"] for row in newer),
        "uncommitted": not committed(reading),
        "breaks_read_your_writes": any(row in newer and row["op"] == WRITE for row in earlier),
        "breaks_monotonic_reads": any(row["version"] > reading["version"] and committed(row) for row in same_reads),
    }, min((row["end_ns"] for row in newer), default=None)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(histories())
def test_agrees_with_the_naive_checker(rows):
    history = History.of(rows)
    verdicts = staleness.check(history)
    for place, row in enumerate(history.reads.row):
        flags, first_end = naive(rows, rows[row])
        assert {name: getattr(verdicts, name)[place] for name in flags} == flags
        if flags["stale"]:
            assert history.end_ns[history.commits.row[verdicts.superseded_by[verdicts.slot[place]]]] == first_end


def test_single_read_episodes_give_the_poisson_interval_with_room_above():
    low, high = stale_rate_interval(100, 100, 1, 10_000, 10**6)
    assert low == pytest.approx(0.008136, rel=1e-3)
    assert 0.012163 < high < 0.0124


def test_one_large_episode_is_one_sample():
    low, high = stale_rate_interval(100, 100**2, 100, 10_000, 1000)
    assert low == pytest.approx(0.000253, rel=1e-2)
    assert high > 0.0557


def interval_of(sizes, reads, writes):
    return stale_rate_interval(sum(sizes), sum(size**2 for size in sizes), max(sizes, default=0), reads, writes)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 300), min_size=1, max_size=12), st.integers(0, 50_000))
def test_the_upper_end_never_falls_as_a_stale_read_is_added(sizes, writes):
    one_more = [sizes[0] + 1, *sizes[1:]]
    assert interval_of(one_more, 50_000, writes)[1] >= interval_of(sizes, 50_000, writes)[1] > 0


# The reads of an episode, where a write comes every `usual` reads.
SIZES = {
    "ended by the next write": lambda random, usual, count: random.geometric(1 / usual, count),
    "single reads": lambda random, usual, count: np.ones(count, int),
    "twice as long": lambda random, usual, count: random.geometric(0.5 / usual, count),
    "heavy-tailed": lambda random, usual, count: np.ceil(random.lognormal(np.log(usual) - 0.72, 1.2, count)),
}


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize("usual", [6, 100])
def test_the_interval_covers_from_no_episodes_up(shape, usual):
    random, reads = np.random.default_rng(1), 1_000_000
    mean_size = SIZES[shape](random, usual, 1_000_000).mean()
    for expected in (0.1, 0.5, 1, 2, 3, 4, 5, 10, 30, 200):
        runs = [SIZES[shape](random, usual, count).tolist() for count in random.poisson(expected, 2000)]
        bounds = np.array([interval_of(sizes, reads, reads // usual) for sizes in runs])
        truth = expected * mean_size / reads
        assert ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).mean() >= 0.94, expected


def test_percentiles_keep_fractions_of_a_millisecond():
    expected = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999, "max": 1}
    assert curves.spread(np.arange(1000, 0, -1) * 1000).model_dump() == expected
    assert set(curves.spread(np.array([], int)).model_dump().values()) == {None}
