"""What has happened in a schedule, and what it took: faults, and operations that had to be slow."""

from collections.abc import Hashable
from typing import Any

from harness.races import steps
from harness.races.actors import Call
from harness.races.node import ARRIVES
from harness.races.steps import Step

DELAY, TTL, TIME_LIMIT, QUEUED_JOB = "delay", "TTL", "time limit", "queued job"
READS_THE_CLOCK = "reads the clock"


class Story:
    def __init__(self) -> None:
        self.fault = ""
        self.pause, self.outlasted = 0.0, ""  # the longest time that an operation has had to last, and what that was
        self.outlasted_ttl = 0.0  # the same, of TTLs and time limits alone
        self.outline: Hashable = 0  # a digest of who called what, for noticing a replay that differs
        self._log: list[Step | tuple[str, Call, Any]] = []

    def state(self) -> Hashable:
        return self.fault, self.pause, self.outlasted, self.outlasted_ttl

    def note(self, actor: str, text: str) -> None:
        self._log.append(Step(actor, None, text))

    def add(self, step: Step) -> None:
        self._log.append(step)

    def called(self, actor: str, call: Call, reply: Any) -> None:
        self._log.append((actor, call, reply))
        self.outline = hash((self.outline, actor, len(call.commands), call.step))

    def outlast(self, seconds: float, what: str) -> None:
        if seconds > self.pause:
            self.pause, self.outlasted = seconds, what
        if what in (TTL, TIME_LIMIT):
            self.outlasted_ttl = max(self.outlasted_ttl, seconds)

    def __len__(self) -> int:
        return len(self._log)

    def forget_from(self, length: int) -> None:
        del self._log[length:]

    def steps(self) -> list[Step]:
        """An answer's arrival is told only if something came between it and its call."""
        told: list[Step] = []
        for entry in self._log:
            step = entry if isinstance(entry, Step) else steps.describe(*entry)
            goes_on = told and told[-1].actor == step.actor
            if not (goes_on and (step.text == ARRIVES or step.text == told[-1].text == READS_THE_CLOCK)):
                told.append(step)
        return told

    def calls(self) -> list[Call]:
        return [entry[1] for entry in self._log if not isinstance(entry, Step) and entry[1].step != ARRIVES]
