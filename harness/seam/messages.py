"""Pub/sub and Redis's tracking invalidations. Each message passes through the node before its listener gets it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from redis.asyncio import ConnectionPool
from redis.asyncio.client import PubSub
from redis.exceptions import DataError

from harness.model.layout import as_text
from harness.seam.subscriber import Subscriber
from harness.seam.wire import Command

INVALIDATIONS = b"__redis__:invalidate"
_MESSAGES = (b"message", b"pmessage", b"smessage")
_FOR_A_LISTENER = ("SUBSCRIBE", "UNSUBSCRIBE", "PING")  # also with P or S before them

Message = list[Any]  # its kind, a pattern if one matched, its channel and its data


class Listener(PubSub):
    """What `self.cache.pubsub()` returns."""

    def __init__(self, pool: ConnectionPool, send: Callable[["Listener", Command], Awaitable[None]], **options: Any):
        super().__init__(pool, **options)
        self.delivered: deque[Any] = deque()
        self.on_taken: Callable[[Any], None] = lambda _: None
        self._send, self._news = send, asyncio.Event()

    def deliver(self, reply: Any) -> None:
        """An exception is raised to whoever listens."""
        self.delivered.append(reply)
        self._news.set()

    async def connect(self) -> None:
        pass

    async def execute_command(self, *args: Any) -> None:
        name, *rest = as_text(args[0]).upper().split()
        words = [word if isinstance(word, str) else self.encoder.encode(word) for word in args[1:]]
        await self._send(self, (name, *rest, *words))

    async def parse_response(self, block: bool = True, timeout: float = 0) -> Any:
        if not self.delivered and not block and not timeout:
            await asyncio.sleep(0)
        elif not self.delivered:
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if block else timeout):
                    await self._news.wait()
        if not self.delivered:
            return None
        self.on_taken(reply := self.delivered.popleft())
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def aclose(self) -> None:
        if self.subscribed:
            await self._send(self, ("RESET",))
        self.channels, self.patterns, self.shard_channels = {}, {}, {}


class Recipient(Protocol):
    """What messages need of their node."""

    def new_subscriber(self) -> Subscriber: ...
    def call_aside(self, name: str, run: Callable[[], Awaitable[Any]]) -> Awaitable[Any]: ...
    def message_arrived(self, listener: Listener, message: Message) -> None: ...
    async def send_tracking(self, command: Command) -> Any: ...


class Messages:
    def __init__(self, node: Recipient, pool: ConnectionPool) -> None:
        self.subscribers: dict[Listener | None, Subscriber] = {}  # under None, the one that gets invalidations
        self._node, self._pool = node, pool
        self._invalidations_id = 0

    @property
    def tracks(self) -> bool:
        return None in self.subscribers

    def listener(self, **options: Any) -> Listener:
        return Listener(self._pool, self._listeners_command, **options)

    async def client_command(self, command: Command) -> Any:
        """CLIENT TRACKING, and what goes with it. Whatever it names as REDIRECT, invalidations go to the node's
        listeners on their channel."""
        words = [as_text(word).upper() for word in command]
        if words[1:2] not in (["TRACKING"], ["TRACKINGINFO"], ["GETREDIR"], ["ID"]):
            raise DataError("of CLIENT, a strategy may send only TRACKING, TRACKINGINFO, GETREDIR and ID")
        if "REDIRECT" in words:
            command = (*command[: words.index("REDIRECT")], *command[words.index("REDIRECT") + 2 :])

        async def send() -> Any:
            redirect = ("REDIRECT", await self._open_for_invalidations()) if words[1:3] == ["TRACKING", "ON"] else ()
            return await self._node.send_tracking((*command, *redirect))

        return await self._node.call_aside(" ".join(words[:3]), send)

    async def _listeners_command(self, listener: Listener, command: Command) -> None:
        is_id = [as_text(word).upper() for word in command] == ["CLIENT", "ID"]
        if not (is_id or command[0].endswith(_FOR_A_LISTENER) or command == ("RESET",)):
            raise DataError(f"pubsub() is for subscribing; send {command[0]} through self.cache")
        if listener not in self.subscribers:
            self.subscribers[listener] = self._node.new_subscriber()
            self.subscribers[listener].on_reply = partial(self._on_reply, listener)
        subscriber = self.subscribers[listener]
        if command == ("RESET",):
            await self._node.call_aside("UNSUBSCRIBE", subscriber.close)
        else:
            await self._node.call_aside(command[0], lambda: subscriber.send(command))

    def _on_reply(self, listener: Listener, reply: Any) -> None:
        if isinstance(reply, list) and reply[0] in _MESSAGES:
            self._node.message_arrived(listener, reply)
        else:
            listener.deliver(reply)

    async def _open_for_invalidations(self) -> int:
        if not self.tracks:
            self.subscribers[None] = subscriber = self._node.new_subscriber()
            replies: list[Any] = []
            subscriber.on_reply = replies.append
            await subscriber.send(("CLIENT", "ID"), ("SUBSCRIBE", INVALIDATIONS))
            for error in (reply for reply in replies if isinstance(reply, Exception)):
                raise error
            self._invalidations_id, subscriber.on_reply = replies[0], self._on_invalidation
        return self._invalidations_id

    def _on_invalidation(self, reply: Any) -> None:
        for listener in self.subscribers:
            if listener is not None and INVALIDATIONS in listener.channels:
                self._on_reply(listener, reply)
