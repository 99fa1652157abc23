"""One schedule's connections to Redis. They are only numbers, until a question has to go to the real one."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

from harness.races.real_redis import LEAVE_ALL, Answer, Question, Route
from harness.races.redis_answers import Answers, copied
from harness.seam.subscriber import Subscriber
from harness.seam.wire import Command, Line


class Caller(NamedTuple):
    actor: str = ""
    tracker: str = ""  # its node, if that has a connection of its own
    line: Line | None = None


class _Watch(NamedTuple):
    number: int  # of its line
    actor: str
    is_touched: bool = False


class Clients:
    def __init__(self, answers: Answers) -> None:
        self._answers, self._situation = answers, answers.first_situation
        self.news: list[Hashable] = []  # what subscribers have heard
        self._subscribers: list[NumberedSubscriber] = []
        self._watches: dict[Line, _Watch] = {}

    def state(self) -> Hashable:
        return tuple(sorted(watch[1:] for line, watch in self._watches.items() if line.watching))

    def details(self) -> Hashable:
        lines = frozenset(watch for line, watch in self._watches.items() if line.watching)
        return self._situation, lines, len(self._subscribers)

    def new_subscriber(self) -> "NumberedSubscriber":
        self._subscribers.append(NumberedSubscriber(self, len(self._subscribers)))
        return self._subscribers[-1]

    async def send(self, caller: Caller, commands: Sequence[Command]) -> Answer:
        if not (line := caller.line):
            return await self.ask(commands, Route(caller.tracker))
        taken = [watch.number for other, watch in self._watches.items() if other.watching]
        if is_fresh := not line.watching:
            self._watches[line] = _Watch(next(number for number in count() if number not in taken), caller.actor)
        line.note(commands)
        return await self.ask(commands, Route(line=self._watches[line].number, is_fresh=is_fresh))

    async def ask(self, commands: Sequence[Command], route: Route) -> Answer:
        watches = self._watches = {line: watch for line, watch in self._watches.items() if line.watching}
        question = Question(commands, route, tuple(watch.number for watch in watches.values()))
        answer, self._situation = await self._answers.recall(self._situation, question)
        for line, watch in watches.items():
            if watch.number in answer.touched:
                watches[line] = watch._replace(is_touched=True)
        for number, reply in answer.heard:
            self.news.append((number, repr(reply)))
            self._subscribers[number].on_reply(copied(reply))
        return Answer(copied(answer.replies), answer.contents, answer.expiries)


class NumberedSubscriber(Subscriber):
    def __init__(self, clients: Clients, number: int) -> None:
        self.on_reply, self.number, self._clients = lambda _: None, number, clients

    async def send(self, *commands: Command) -> None:
        await self._clients.ask(commands, Route(subscriber=self.number))

    async def close(self) -> None:
        """The real connection stays, so that its id is the same in each replay."""
        listen, self.on_reply = self.on_reply, lambda _: None
        await self.send(*LEAVE_ALL)
        self.on_reply = listen
