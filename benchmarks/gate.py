"""How often the gate cries wolf, how often it catches a regression, and whether the stale rate's interval covers.

.venv/bin/python -m benchmarks.gate
"""

import subprocess
import sys
from collections import Counter

from benchmarks.common import scratch, sets, timed, typed_summaries
from harness.catalog import specs
from harness.compare import gate, pooling

ROUNDS, REPEATS, SEEDS = 10, 3, 20
SHORT = {"warmup": "500ms", "duration": "2s"}  # shorter than `ci`, so the gate has less to go on than in real use
ORIGINAL = (specs.SHIPPED / "double_delete.py").read_text()
_READ = "\n    async def read(self, query):\n{}"
MUTANTS = {
    "dropped_second_delete": ORIGINAL.replace(
        "self.later(self.options.delay, self.cache.delete, *change.keys)", "pass"
    ),
    "extra_round_trip": ORIGINAL
    + _READ.format("        await self.cache.exists(query.key)\n        return await super().read(query)\n"),
    "slower_writes": ORIGINAL.replace(
        "        await change.commit()",
        "        await self.sleep(timedelta(milliseconds=2))\n        await change.commit()",
    ),
    # Each entry carries a second copy: no call is added, so only the memory figures can tell.
    "doubled_memory": ORIGINAL
    + _READ.format(
        "        if entry := await self.cache.get(query.key):\n"
        "            return entry[:-280]\n"
        "        value = await query.load()\n"
        "        await self.cache.set(query.key, value + bytes(280), px=self.ttl)\n"
        "        return value\n"
    ),
}


def one_round(number):
    """A base, two copies of it and the mutants, in turns. Returns the failed checks of each against the base."""
    folder, variants = scratch(), {"base": ORIGINAL, "same_a": ORIGINAL, "same_b": ORIGINAL} | MUTANTS
    for name, source in variants.items():
        (folder / f"{name}.py").write_text(source)
    chosen = [word for name in variants for word in ("-s", folder / f"{name}.py")]
    settings = sets(SHORT | {"seed": 1 + number * REPEATS})
    timed("run", *chosen, "-c", "ci", *settings, "--repeat", REPEATS, "--out", folder / "out")
    sides = {name: [] for name in variants}
    for summary in typed_summaries(folder / "out"):
        sides[summary.strategy].append(summary.model_copy(update={"strategy": "double_delete", "options": {}}))
    base = sides.pop("base")
    assert len(base) == REPEATS
    return {name: [c.name for c in gate.judge(runs, base).checks if c.fails] for name, runs in sides.items()}


def alarms():
    failures = Counter()
    for number in range(ROUNDS):
        hog = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if number % 2 else None
        try:
            failed = one_round(number)
        finally:
            if hog:
                hog.kill()
        print(f"round {number + 1}{', beside a CPU hog' if hog else ''}: {failed}", flush=True)
        # An invalid run is a false alarm for identical code, and no catch for a mutant.
        failures.update(
            name for name, checks in failed.items() if set(checks) - ({"valid"} if name in MUTANTS else set())
        )
    print(f"False alarms: {failures['same_a'] + failures['same_b']} of {2 * ROUNDS}")
    for name in MUTANTS:
        print(f"Caught {name}: {failures[name]} of {ROUNDS}")


def coverage():
    folder = scratch()
    timed("run", "-s", "delete_after", *sets({"duration": "5s"}), "--repeat", SEEDS, "--out", folder)
    group = pooling.Repeats(typed_summaries(folder))
    pooled = group.typical("stale.rate")
    covered = sum(run.figure("stale.rate_ci.0") <= pooled <= run.figure("stale.rate_ci.1") for run in group.valid_runs)
    print(
        f"The 95% interval covers the pooled stale rate of {pooled:.3%} for {covered} of {len(group.valid_runs)} seeds"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("alarms", "coverage"):
        {"alarms": alarms, "coverage": coverage}[part]()
