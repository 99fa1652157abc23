"""Measures whether the event loop keeps up: how late it wakes, how busy it is, and whether something blocks it."""

import time
from collections import Counter
from pathlib import Path
from time import monotonic_ns, thread_time_ns

from harness.load.clock import Clock
from harness.results.facts import LoopHealth

_BEAT_NS = 10_000_000
_STEP_NS = 100_000


def _wanted_cpu_ns() -> int:
    """Time that this thread ran, or waited for a core."""
    try:
        return thread_time_ns() + int(Path("/proc/thread-self/schedstat").read_bytes().split()[1])
    except OSError:
        return thread_time_ns()


async def measure(clock: Clock, start_ns: int, end_ns: int) -> LoopHealth:
    # A stall across the start is set against the work done in it, or the harness's own would count as blocking.
    wanted = _wanted_cpu_ns()
    while (now := monotonic_ns()) < start_ns:
        wanted = _wanted_cpu_ns()
        await clock.until(min(now + _BEAT_NS, start_ns))
    lateness: Counter[int] = Counter()
    began, ran, blocked = monotonic_ns(), thread_time_ns(), 0
    wanted_at_first = _wanted_cpu_ns()
    due, beats = start_ns, 0
    while True:
        late = monotonic_ns() - due
        # A long stall stands for every beat that it swallowed.
        lateness.update((late - missed) // _STEP_NS for missed in range(0, late + 1, _BEAT_NS))
        beats += 1
        if late > _BEAT_NS // 2 or beats % 10 == 0:
            before, wanted = wanted, _wanted_cpu_ns()
            blocked += max(0, late - (wanted - before))
        if due >= end_ns:
            break
        due = min(monotonic_ns() + _BEAT_NS, end_ns)
        await clock.until(due)
    elapsed, ordered = max(monotonic_ns() - began, 1), sorted(lateness.elements())
    return LoopHealth(
        busy=(thread_time_ns() - ran) / elapsed,
        wanted=(_wanted_cpu_ns() - wanted_at_first) / elapsed,
        blocked=blocked / elapsed,
        loop_lag_p99_ms=ordered[len(ordered) * 99 // 100] * _STEP_NS / 1e6,
        loop_lag_max_ms=ordered[-1] * _STEP_NS / 1e6,
    )


class LockSharing:
    """A loop that never idles starves Locust's thread of the interpreter lock, and its heartbeats stop."""

    def __init__(self) -> None:
        self._wall, self._cpu = monotonic_ns(), thread_time_ns()

    def step_aside_if_busy(self) -> None:
        wall, cpu = monotonic_ns(), thread_time_ns()
        if cpu - self._cpu > (wall - self._wall) / 2:
            time.sleep(0.0002)
        self._wall, self._cpu = wall, cpu
