"""A service's nodes and operations, as a worker's users see them."""

import asyncio
from collections.abc import Awaitable
from time import monotonic_ns
from typing import Any

from harness.load.policy import ActiveFaults
from harness.load.recorder import Recorder
from harness.model.kinds import NONE
from harness.results.records import DAMAGED
from harness.seam.node import Injected
from harness.seam.operations import InjectedRollback, Operation
from harness.seam.pool import Pool
from harness.service.requests import BadAnswer, Caller
from harness.service.rows import Rows, is_doomed

_FROM_A_GATEWAY = (502, 503, 504)  # which may have given up on a write that goes on


class InjectedFailure(Injected):
    pass


class HttpNode:
    modules = None
    now_ns = staticmethod(monotonic_ns)

    def __init__(self, number: int, caller: Caller, rows: Rows, recorder: Recorder, faults: ActiveFaults) -> None:
        self.number, self.caller, self.rows, self.recorder, self._faults = number, caller, rows, recorder, faults

    def is_injected(self, error: BaseException) -> bool:
        return isinstance(error, Injected)

    def explained(self, error: Exception, start_ns: int) -> Exception:
        """A service does not say why it failed, so a failure at the time of a fault is put down to that."""
        is_its_own = isinstance(error, BadAnswer) and error.status < 500
        return InjectedFailure(error) if not is_its_own and self._faults.broke_calls_since(start_ns) else error


class HttpRead(Operation):
    node: HttpNode

    def __init__(self, node: HttpNode, item: int, user: int, session: dict[str, Any], kind: int) -> None:
        self.node, self.item, self.user, self.session, self.kind = node, item, user, session, kind
        node.recorder.requests += 1

    async def _begin(self) -> Any:
        try:
            return await self.node.caller.read(self.item, self.session)
        except (OSError, BadAnswer) as error:
            raise self.node.explained(error, self.start_ns) from None

    def _accept(self, result: Any) -> None:
        if (write_id := self.node.rows.write_in(self.item, result)) is None:
            self.outcome = DAMAGED
        else:
            self.recorded = NONE, NONE, write_id


class HttpWrite(Operation):
    """Whether it has committed is settled after the run."""

    node: HttpNode

    def __init__(self, node: HttpNode, item: int, write_id: int, user: int, session: dict[str, Any], kind: int) -> None:
        self.node, self.item, self.user, self.session, self.kind = node, item, user, session, kind
        self.write_id, self.recorded = write_id, (NONE, NONE, write_id)
        node.recorder.requests += 1

    async def _begin(self) -> None:
        try:
            await self._send(self.node.rows.base + self.write_id)
        except Exception as error:
            raise (
                InjectedRollback(error) if is_doomed(self.write_id) else self.node.explained(error, self.start_ns)
            ) from None

    def _send(self, value: int) -> Awaitable[Any]:
        return self.node.caller.write(self.item, value, self.session)

    def _accept(self, result: Any) -> None:
        pass


class ScriptsWrite(HttpWrite):
    """Our own UPDATE of the truth table, on behalf of a node that stands for none."""

    pool: Pool
    statement: str

    def _send(self, value: int) -> Awaitable[Any]:
        return self.pool.run("execute", self.statement, self.node.rows.keys[self.item], str(value))


class Turns:
    """One write at a time for each key, so that their order is known without a ledger."""

    def __init__(self) -> None:
        self._locks: dict[int, asyncio.Lock] = {}
        self.in_doubt: set[int] = set()

    async def write(self, item: int, caller: Caller, value: int, cookies: dict[str, Any]) -> None:
        async with self._locks.setdefault(item, asyncio.Lock()):
            if item in self.in_doubt:
                raise RuntimeError("not sent, since an earlier write of its key was never answered and may yet commit")
            self.in_doubt.add(item)
            try:
                await caller.write(item, value, cookies)
            except (BadAnswer, ConnectionRefusedError) as error:
                if getattr(error, "status", None) not in _FROM_A_GATEWAY:
                    self.in_doubt.remove(item)
                raise
            self.in_doubt.remove(item)


class WriteInTurn(HttpWrite):
    turns: Turns

    def _send(self, value: int) -> Awaitable[Any]:
        return self.turns.write(self.item, self.node.caller, value, self.session)
