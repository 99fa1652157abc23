"""What the master asks of a worker, in the order of a run. Each request names the type of its answer.

They travel as plain data and are checked on arrival. The channel is open to anyone who can connect, so no pickle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, Generic, TypeVar, get_args

from pydantic import TypeAdapter

from harness.catalog.services import Service
from harness.catalog.specs import Spec
from harness.results.facts import EndFacts, SerialFacts, WindowFacts
from harness.service.deployment import Prepared
from harness.service.rows import Rows
from harness.workload.schema import Workload

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Request(Generic[Answer]):
    @property
    def name(self) -> str:
        return type(self).__name__

    def encode(self) -> Any:
        return _adapter(type(self)).dump_python(self, mode="json")

    def encode_answer(self, answer: Answer) -> Any:
        return self._answers().dump_python(answer, mode="json")

    def decode_answer(self, content: Any) -> Answer:
        return self._answers().validate_python(content)

    def _answers(self) -> TypeAdapter[Answer]:
        return _adapter(get_args(type(self).__orig_bases__[0])[0] or NoneType)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class TakeMark(Request[None]):
    run_name: str
    mark: str


class ReadClock(Request[int]):
    pass


@dataclass(frozen=True)
class TakeJob(Request[None]):
    run_name: str
    workload: Workload
    spec: Spec
    index: int  # of the worker
    epoch_ns: int  # the master's time of day when the worker's clock reads 0


@dataclass(frozen=True)
class TakeServiceJob(Request[None]):
    run_name: str
    workload: Workload
    service: Service
    index: int
    target: Prepared | Rows  # only its rows are known of a service that is already running


class SetUp(Request[None]):
    """On the first worker only."""


class StartNodes(Request[None]):
    pass


@dataclass(frozen=True)
class SpawnUsers(Request[None]):
    count: int


class CountUsers(Request[int]):
    pass


@dataclass(frozen=True)
class NumberUsers(Request[None]):
    first: int


@dataclass(frozen=True)
class RunWindow(Request[WindowFacts]):
    start_ns: int


class FinishOperations(Request[list[str]]):
    """The answer is what makes the history incomplete."""


class Drain(Request[EndFacts]):
    pass


class HandIn(Request[None]):
    """After a failure: send the records that there are."""


class ReplaySerially(Request[SerialFacts | None]):
    """On the first worker only."""


def decode(name: str, content: Any) -> Request[Any]:
    (kind,) = (kind for kind in Request.__subclasses__() if kind.__name__ == name)
    return _adapter(kind).validate_python(content)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
