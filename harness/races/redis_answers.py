"""Redis's answers. The same commands in the same situation always get the same ones, so each is asked only once."""

from dataclasses import dataclass, field
from typing import Any

from harness.races.real_redis import Answer, Contents, Question, RealRedis


@dataclass(eq=False)
class Situation:
    """All that Redis's next answer depends on, as a way to bring it about."""

    set_up: tuple[Question, ...]
    contents: Contents
    # No restore brings back what WATCH has seen or which reads are tracked. While that matters, every command counts.
    since: tuple[Question, ...] = ()
    known: dict[str, tuple[Answer, "Situation"]] = field(default_factory=dict)


class Answers:
    def __init__(self, redis: RealRedis) -> None:
        self._redis = redis
        self._real: Situation | None = None  # the one that Redis is in now
        self._restorable: dict[tuple[str, Contents], Situation] = {}

    async def start(self) -> None:
        self.first_answer = await self._redis.start()
        self.first_situation = self._situation((), self.first_answer.contents)

    async def recall(self, situation: Situation, question: Question) -> tuple[Answer, Situation]:
        words = repr(tuple(question))
        if words not in situation.known:
            situation.known[words] = await self._ask(situation, question)
        return situation.known[words]

    async def _ask(self, situation: Situation, question: Question) -> tuple[Answer, Situation]:
        real, self._real = self._real, None
        if real is not situation:
            await self._redis.restore(situation.set_up, situation.contents)
            for earlier in situation.since:
                await self._redis.ask(earlier)
        answer = await self._redis.ask(question)
        self._real = self._after(situation, question, answer.contents)
        return answer, self._real

    def _after(self, before: Situation, question: Question, contents: Contents) -> Situation:
        since = (*before.since, question)
        if not question.watching and not any(each.tracks_reads for each in since):
            return self._situation((*before.set_up, *(each for each in since if each.sets_up)), contents)
        if question.only_reads and not question.route.tracker and question.route.line is None:
            return before
        return Situation(before.set_up, before.contents, since)

    def _situation(self, set_up: tuple[Question, ...], contents: Contents) -> Situation:
        return self._restorable.setdefault((repr(set_up), contents), Situation(set_up, contents))


def copied(reply: Any) -> Any:
    """A strategy may change a list, and an error gathers tracebacks."""
    if isinstance(reply, Exception):
        return type(reply)(*reply.args)
    return [copied(part) for part in reply] if isinstance(reply, list) else reply
