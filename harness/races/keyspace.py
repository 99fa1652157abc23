"""The real Redis as one schedule sees it: on the schedule's clock, and as if it held many other keys."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from harness.model.layout import as_text
from harness.races.clients import Caller, Clients
from harness.races.clock import Clock
from harness.races.habits import Habits
from harness.races.lifetimes import NEVER_MS, Lifetimes, are_past
from harness.races.picks import Picks
from harness.races.real_redis import Answer
from harness.races.stage import Stage
from harness.seam.commands import BLOCKING, SCRIPTS, keys_of
from harness.seam.wire import Command

_SCANS = ("SCAN", "HSCAN", "SSCAN", "ZSCAN")
_OTHER_KEYS, _MOST_PAGES, _LAST_PAGE = 20_000, 110, 100  # the last is a cursor; higher ones count down to it
_BYSTANDERS = range(1000, 1300)  # products whose keys a pattern may match too
_CHANCE = "RANDOMKEY|SPOP|SRANDMEMBER|HRANDFIELD|ZRANDMEMBER"
_OTHER_TIME = "P?EXPIRETIME|HP?EXPIRE(AT|TIME)?|HP?TTL|HGETEX|HSETEX|OBJECT|XAUTOCLAIM|XCLAIM|XPENDING|LASTSAVE"
_THE_SERVER = "DBSIZE|INFO|MEMORY|FCALL|FCALL_RO|PUBSUB"
_UNEXPLORED = re.compile(f"{_CHANCE}|{_OTHER_TIME}|{_THE_SERVER}")
_UNEXPLORED_IN_LUA = re.compile(
    rf"""["']({_UNEXPLORED.pattern}|[HSZ]?SCAN|KEYS|GT|LT)["']|math\.random""", re.IGNORECASE
)
_ASKS_THE_TIME = re.compile(r"""["'](TIME|P?TTL)["']""", re.IGNORECASE)

# Answers a script's TIME, TTL and PTTL from the last argument, which it takes away.
_LUA_CLOCK = " ".join(
    f"""
    local known, real = cjson.decode(table.remove(ARGV)), redis
    local function timed(call) return function(name, ...)
        local asked = string.upper(name)
        if asked == 'TIME' then return known.time end
        if asked ~= 'TTL' and asked ~= 'PTTL' then return call(name, ...) end
        local left = call('PTTL', ...)
        if left > {NEVER_MS // 2} then left = known.left[(...)] end
        return (asked == 'PTTL' or left < 0) and left or math.floor((left + 500) / 1000)
    end end
    local redis = setmetatable({{call = timed(real.call), pcall = timed(real.pcall)}}, {{__index = real}})
    """.split()
)


class WouldBlock(Exception):
    """A blocking command found nothing."""


def _cursor(command: Command) -> int:
    return int(command[1 if command[0] == "SCAN" else 2])


def _first_empty_page(command: Command) -> int:
    words = [as_text(word).upper() for word in command]
    size = int(words[words.index("COUNT") + 1]) if "COUNT" in words else 10
    return _LAST_PAGE + (min(_OTHER_KEYS // size, _MOST_PAGES) + 1 if command[0] == "SCAN" else 1)


def blocks_for(command: Command) -> float | None:
    """In seconds; 0 is for ever, and None is not at all."""
    words = [as_text(word).upper() for word in command] if command[0] in BLOCKING else []
    if command[0].startswith("XREAD"):
        return float(words[words.index("BLOCK") + 1]) / 1000 if "BLOCK" in words else None
    if not words or command[0].startswith("WAIT"):
        return None
    return float(words[1] if command[0].endswith("MPOP") else words[-1])


class Keyspace:
    def __init__(self, stage: Stage, habits: Habits, clock: Clock, picks: Picks) -> None:
        self.lifetimes, self.clients = Lifetimes(), Clients(stage.answers)
        self._stage, self._habits, self._clock, self._picks = stage, habits, clock, picks
        self._bystanders: set[bytes] = set()
        self._note(stage.answers.first_answer)

    def state(self, may_lapse: bool) -> Hashable:
        return self.contents, self.lifetimes.state(may_lapse, self._habits.reads_ttls)

    def details(self, may_lapse: bool) -> Hashable:
        return self.clients.details(), self.lifetimes.details(may_lapse), frozenset(self._bystanders)

    async def send(self, caller: Caller, commands: Sequence[Command], read_clock: Callable[[], int]) -> list[Any]:
        sent = [self._rewritten(command, read_clock) for command in commands]
        if len(sent) == 1 and blocks_for(sent[0]) is not None:
            sent = [("MULTI",), *sent, ("EXEC",)]  # there it does not block
        answer = await self.clients.send(caller, sent)
        replies = self._note(answer)
        if past := are_past(answer.expiries, self._clock):
            await self.send(caller._replace(line=None), [("DEL", *past)], read_clock)
        if len(sent) > len(commands):
            replies = replies[-1] if isinstance(replies[-1], list) else replies[1:2]
            if replies[0] is None:
                raise WouldBlock
        if commands[-1][0] == "EXEC" and isinstance(replies[-1], list):
            inner = zip(commands[1:-1], replies[-1], strict=True)
            return [*replies[:-1], [self._answer(command, reply, read_clock) for command, reply in inner]]
        return [self._answer(command, reply, read_clock) for command, reply in zip(commands, replies, strict=True)]

    def about_other_keys(self, commands: Sequence[Command]) -> list[Any] | None:
        """The answer to a command that concerns none of the scenario's keys. Those are many, and no steps."""
        command = commands[0] if len(commands) == 1 else ("",)
        if command[0] in _SCANS and _cursor(command) > _LAST_PAGE:
            return [[b"%d" % (_cursor(command) - 1), []]]
        if command[0] in ("DEL", "UNLINK") and self._bystanders and self._bystanders.issuperset(command[1:]):
            return [len(command) - 1]
        return None

    def _note(self, answer: Answer) -> list[Any]:
        self.contents = answer.contents
        if answer.expiries or self.lifetimes.of:
            self.lifetimes.update([key for key, has_ttl, _ in self.contents if has_ttl], answer.expiries, self._clock)
        return answer.replies

    def _rewritten(self, command: Command, read_clock: Callable[[], int]) -> Command:
        name = command[0]
        if name in SCRIPTS and name != "FCALL":
            return self._with_our_clock(command, read_clock)
        if name in _SCANS:
            place = 1 if name == "SCAN" else 2
            return *command[:place], 0, *command[place + 1 :], "COUNT", 1_000_000
        words = {as_text(word).upper() for word in command[1:] if len(as_text(word)) < 3}
        if _UNEXPLORED.fullmatch(name):
            self._cannot_explore(f"what {name} answers")
        elif "EXPIRE" in name and words & {"GT", "LT"}:
            self._cannot_explore(f"{name} with GT or LT")
        elif (name == "XADD" and "*" in words) or (name == "XREAD" and "$" in words):
            self._cannot_explore(f"the ids that {name} takes from Redis's clock")
        return command

    def _with_our_clock(self, command: Command, read_clock: Callable[[], int]) -> Command:
        source = self._stage.scripts[as_text(command[1]).lower()] if "SHA" in command[0] else as_text(command[1])
        name, rest = command[0].replace("SHA", ""), command[2:]
        if unexplored := _UNEXPLORED_IN_LUA.search(source):
            self._cannot_explore(f"{unexplored[0].strip(chr(34) + chr(39))} in a script")
        if not (asked := {word.upper() for word in _ASKS_THE_TIME.findall(source)}):
            return name, source, *rest
        if asked - {"TIME"}:
            self._habits.learn("reads_ttls")
        known = {
            "time": [str(part) for part in divmod(read_clock(), 10**6)] if "TIME" in asked else [],
            "left": {as_text(key): self._left_ms(key) for key in self.lifetimes.of},
        }
        flags, _, body = source.partition("\n") if source.startswith("#!") else ("", "", source)
        return name, f"{flags}\n{_LUA_CLOCK} {body}".lstrip(), *rest, json.dumps(known)

    def _answer(self, command: Command, reply: Any, read_clock: Callable[[], int]) -> Any:
        name = command[0]
        if isinstance(reply, Exception):
            return reply
        if name == "TIME":
            return [b"%d" % part for part in divmod(read_clock(), 10**6)]
        if name in ("TTL", "PTTL"):
            self._habits.learn("reads_ttls")
            key = as_text(keys_of(command)[0]).encode()
            if reply >= 0 and key in self.lifetimes.of:
                return self._left_ms(key) if name == "PTTL" else (self._left_ms(key) + 500) // 1000
        if name == "KEYS":
            others = (self._stage.layout.key(product) for product in _BYSTANDERS)
            matching = [key.encode() for key in others if fnmatchcase(key, as_text(command[1]))]
            self._bystanders.update(matching)
            return [*matching, *sorted(reply)]
        return self._page(command, reply[1]) if name in _SCANS else reply

    def _page(self, command: Command, found: list[bytes]) -> list[Any]:
        """Among many other keys, ours come on the first page, or on the last after many empty ones, or some on each."""
        cursor = _cursor(command)
        has_pairs = command[0] in ("HSCAN", "ZSCAN") and "NOVALUES" not in command
        found, size = (found, 2) if has_pairs else (sorted(found), 1)
        if cursor == 0:
            first_pages: list[list[Any]] = [
                [b"1", found],
                [b"%d" % _first_empty_page(command), []],
                [b"4", found[:size]],
            ]
            return first_pages[self._picks.pick(3 if len(found) > size else 2)]
        return [b"0", [] if cursor == 1 else found]

    def _left_ms(self, key: bytes) -> int:
        return self.lifetimes.left_ms(key, self._clock.elapsed_us)

    def _cannot_explore(self, what: str) -> None:
        self._habits.limits.add(f"it depends on {what}")
