"""run.json: what a run was, and what only the live run could observe."""

from typing import Any

from harness.results.figures import Record, Serial
from harness.workload.faults import Firing
from harness.workload.schema import Workload

FORMAT = 2


class Identity(Record):
    format: int
    strategy: str
    code: str  # one digest for all of `code_files`
    code_files: dict[str, str]
    workload: str
    sweep: dict[str, str]
    repeat: int
    command: str
    started: str
    machine: dict[str, Any]
    versions: dict[str, str]


class ErrorKind(Record):
    during: str
    message: str
    traceback: str
    injected: bool
    timeout: bool
    count: int


class LoopHealth(Record):
    busy: float  # shares of the time: the loop ran; ran or waited for a core; was blocked
    wanted: float
    blocked: float
    loop_lag_p99_ms: float
    loop_lag_max_ms: float


class WindowFacts(LoopHealth):
    commands: int
    queries: int
    pending_timers: int


class EndFacts(Record):
    drained: bool
    feed_heard_all: bool
    errors: list[ErrorKind]
    firings: list[Firing]
    own_connection: bool  # that passed no seam
    used_proxy: bool = False  # for a library's connection
    stalled_ns: int
    used_cache: bool
    code_files: dict[str, str]
    foreign_files: list[str]
    unanswered: list[int] = []  # noqa: RUF012  # items of a running service with a write that may yet commit


class WorkerFacts(WindowFacts, EndFacts):
    pass


class RedisMemory(Record):
    keys: int
    cache_bytes: int
    overhead_bytes: int
    entries_seen: int


class MemoryFacts(RedisMemory):
    table_rows: int
    retained_wal_bytes: int | None
    evictions: int | None


class SampleFacts(Record):
    samples: int
    cached: int
    behind: int
    stuck: int
    error: str | None


class SerialFacts(Serial):
    shares_memory: bool | None
    entry_expires: bool | None  # Redis drops an entry within the TTL, and a hit does not put that off


class ServiceFacts(Record):
    is_running: bool  # somebody else started it, so nothing of its servers was seen
    hits_are_seen: bool
    has_a_cache: bool  # it used Redis, or its file says that it does without
    answered_early: int  # writes whose answer came before their commit
    first_key: int  # its keys are the whole numbers from this one on, unless they are listed
    keys: list[str]

    def key(self, item: int) -> str:
        return self.keys[item] if self.keys else str(self.first_key + item)


class Observed(Record):
    workers: list[WorkerFacts]
    memory: MemoryFacts
    sampled: SampleFacts
    commits: int
    memory_series: list[tuple[float, int]]
    serial: SerialFacts | None
    clock_doubt_ns: int
    operations: int
    calls: int | None
    service: ServiceFacts | None = None

    @property
    def own_connection(self) -> bool:
        """Keys that no command of the seam can have made give away a connection that the strategy opened itself."""
        unexplained_keys = (
            self.memory.keys > 0 and not self.service and not any(worker.used_cache for worker in self.workers)
        )
        return unexplained_keys or any(worker.own_connection for worker in self.workers)

    @property
    def used_proxy(self) -> bool:
        return any(worker.used_proxy for worker in self.workers)

    @property
    def is_traced(self) -> bool:
        """Every load and every command was recorded."""
        return not self.own_connection and (not self.service or self.service.hits_are_seen)


class Facts(Identity):
    history_format: int  # of the Parquet files, which are never rewritten
    config: Workload
    promises: list[tuple[str, list[str]]]  # each guarantee, and despite what
    has_feed: bool
    feed_sees_external_writes: bool | None
    problems: list[str]
    observed: Observed | None  # None until the run is complete
