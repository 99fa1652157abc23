"""Starting a worker's proxies in a process of their own, and calling them there. It ends when its pipe closes."""

import asyncio
import gc
import itertools
import os
import pickle
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

import uvloop

from harness.base.errors import Failure
from harness.load.proxies import Proxies
from harness.proxy.trace import Recogniser
from harness.servers.processes import module_command
from harness.workload.schema import Workload

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class ProxyProcess:
    def __init__(self, workload: Workload, worker: int, make_recogniser: Callable[[], Recogniser]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(module_command("harness.load.proxy_process"), stdin=theirs.fileno())
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()
        self._outgoing: asyncio.Queue[Any] = asyncio.Queue()
        self._outgoing.put_nowait((workload, worker, make_recogniser))
        self._talking = asyncio.create_task(self._talk(ours))

    def call(
        self,
        method: Callable[Concatenate[Proxies, Arguments], Coroutine[Any, Any, Answer]],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> asyncio.Future[Answer]:
        """Calls begin in the order in which they are made, whether or not they are awaited."""
        if self._talking.done():
            self._talking.result()
        self._answers[number := next(self._numbers)] = answer = asyncio.get_running_loop().create_future()
        self._outgoing.put_nowait((number, method.__name__, arguments, options))
        return answer

    async def close(self) -> None:
        self._process.kill()
        await asyncio.gather(self._talking, return_exceptions=True)

    async def _talk(self, pipe: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=pipe)

        async def send() -> None:
            while True:
                _write(writer, await self._outgoing.get())

        sending = asyncio.create_task(send())
        try:
            while True:
                number, answer = await _read(reader)
                if not (waiting := self._answers.pop(number)).done():
                    waiting.set_result(answer)
        except (EOFError, OSError):
            failure = Failure(f"the proxies' process ended with code {self._process.wait()}")
            for waiting in (each for each in self._answers.values() if not each.done()):
                waiting.set_exception(failure)
            raise failure from None
        finally:
            sending.cancel()
            writer.close()


def _write(writer: asyncio.StreamWriter, content: Any) -> None:
    pickled = pickle.dumps(content)
    writer.write(len(pickled).to_bytes(8) + pickled)


async def _read(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


def _give_up(_loop: object, context: dict[str, Any]) -> None:
    """A proxy that has dropped a call or its trace would falsify the run."""
    if (error := context.get("exception")) and not isinstance(error, OSError):
        traceback.print_exception(error)
        os._exit(1)


async def _serve() -> None:
    asyncio.get_running_loop().set_exception_handler(_give_up)
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    proxies, running = Proxies(*await _read(reader)), set[asyncio.Task[None]]()
    gc.freeze()  # a full collection would stall every connection
    gc.set_threshold(20_000, 50, 1000)

    async def answer(number: int, method: str, arguments: Any, options: Any) -> None:
        try:
            _write(writer, (number, await getattr(proxies, method)(*arguments, **options)))
        except Exception:
            traceback.print_exc()
            os._exit(1)

    while True:
        running.add(task := asyncio.create_task(answer(*await _read(reader))))
        task.add_done_callback(running.discard)


if __name__ == "__main__":
    try:
        uvloop.run(_serve())
    except (EOFError, OSError):
        os._exit(0)
