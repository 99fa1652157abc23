"""A workload: its keys, defaults and limits."""

import math
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from harness.base.units import NUMERIC, Count, Duration, Number, Share, Size, parse_number, plain_name
from harness.model.layout import MAX_PAGES_PER_CATEGORY
from harness.model.values import HEADER_SIZE
from harness.workload.faults import KINDS, Damage, FaultKind

MAX_RATE = 10_000_000
MAX_DATABASE_BYTES = 20 * 10**9
MAX_CONNECTIONS = 800
MAX_FIRINGS = 10_000
LEAST_USERS, MOST_USERS = 500, 20_000  # when they are sized from the traffic
ZERO = timedelta()
MILLISECOND = timedelta(milliseconds=1)


def _rate(value: object) -> float | str:
    if str(value).strip().lower() == "max":
        return "max"
    rate = parse_number(value)
    if not 0 < rate <= MAX_RATE:
        raise ValueError(f"{value!r} must be above 0 and at most {MAX_RATE:,}, or max")
    return rate


def by_plain_name(entries: dict[Any, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for name, entry in entries.items():
        if plain_name(name) in plain:
            raise ValueError(f"{plain_name(name)} is named twice, in different spellings")
        plain[plain_name(name)] = entry
    return plain


def _weight(value: object) -> float:
    return parse_number(str(value).removesuffix("%"))


Weight = Annotated[float, Field(ge=0), BeforeValidator(_weight), NUMERIC]
_NAME = BeforeValidator(plain_name)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, serialize_by_alias=True)


class Mix(Section):
    read: Weight = Field(0, description="Reads of one product.")
    write: Weight = Field(0, description="Writes through the strategy.")
    page: Weight = Field(0, description="Reads of one category page.")
    external_write: Weight = Field(0, description="SQL that skips the strategy.")

    @model_validator(mode="before")
    @classmethod
    def _kinds_in_any_case(cls, weights: Any) -> Any:
        return by_plain_name(weights) if isinstance(weights, dict) else weights

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not self.read + self.page:
            raise ValueError("needs a weight for read or page; a kind that is not named has none")
        return self


class Delay(Section):
    share: Share = Field(description="Share of calls that stall, on the way there or on the way back.")
    min: Duration = ZERO
    max: Duration = ZERO

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.share and not self.max:
            raise ValueError("needs max, the longest stall")
        if self.min > self.max:
            raise ValueError("min is above max")
        return self

    @property
    def mean(self) -> timedelta:
        return self.share * (self.min + self.max) / 2


class Delays(Section):
    db: Delay = Delay.model_construct(share=0)
    cache: Delay = Delay.model_construct(share=0)


class Fault(Section):
    kind: Annotated[Literal[*sorted(KINDS)], _NAME]  # type: ignore[valid-type]
    at: Duration = Field(ZERO, description="From the start of the measured window.")
    lasts: Duration | None = Field(None, alias="for", description="To the end of the run if left out.")
    every: Duration | None = None
    share: Share | None = Field(None, description="For cache_errors and rollback.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        takes_share = self.behaviour.takes_share
        if takes_share != (self.share is not None):
            raise ValueError(f"{self.kind} {'needs a' if takes_share else 'takes no'} share")
        if self.behaviour.is_instant and self.lasts is not None:
            raise ValueError(f"{self.kind} takes no `for`: it is over at once")
        if self.every is not None and not self.behaviour.is_instant and self.lasts is None:
            raise ValueError("`every` needs `for`")
        if self.every is not None and self.every <= (self.lasts or ZERO):
            raise ValueError("`every` must be longer than `for`, and above zero")
        return self

    @property
    def behaviour(self) -> FaultKind:
        return KINDS[self.kind]

    def starts(self, duration: timedelta) -> list[timedelta]:
        if self.at >= duration:
            return []
        every = self.every or duration
        return [self.at + n * every for n in range(-((self.at - duration) // every))]


class Replica(Section):
    delay: Duration = Field(description="How long the replica waits before it applies a commit.")


class Settings(Section):
    """The traffic and the failures. Runs can be compared if they have these in common."""

    duration: Duration = Field(timedelta(seconds=15), description="The measured window.")
    warmup: Duration = Field(timedelta(seconds=2), description="Load before the measured window.")
    users: Count = Field(LEAST_USERS, ge=1, le=200_000, description="Sessions; sized from the traffic if left out.")
    rate: Annotated[float | Literal["max"], BeforeValidator(_rate), NUMERIC] = Field(
        2000.0, description="Operations a second over all users, or max."
    )
    workers: Count = Field(1, ge=1, le=64, description="Locust worker processes.")
    nodes: Count = Field(4, ge=1, le=256, description="Application instances over all workers.")
    db_connections: Count = Field(8, ge=1, le=MAX_CONNECTIONS, description="PostgreSQL connections per node.")
    cache_client: Annotated[Literal["multiplexed", "pool"], _NAME] = "multiplexed"
    keys: Count = Field(2000, ge=1, le=20_000_000, description="Products.")
    skew: Number = Field(0.5, ge=0, le=10, description="Zipf exponent; 0 is uniform.")
    value_size: Size = Field(200, ge=HEADER_SIZE, le=10 * 2**20, description="Bytes.")
    categories: Count = Field(20, ge=1, le=1_000_000)
    page_size: Count = Field(20, ge=1, le=10_000, description="Products on a category page.")
    ttl: Duration = timedelta(seconds=5)
    timeout: Duration = Field(timedelta(seconds=5), description="How long an operation may wait, and may run.")
    mix: Mix = Mix.model_construct(read=85, write=15)
    read_back: Share = Field(0, description="Share of writes after which the user reads that key.")
    sample_rate: Count = Field(200, ge=0, le=10_000, description="The live sampler's looks a second.")
    delays: Delays = Delays.model_construct()
    faults: list[Fault] = Field([], max_length=100)
    maxmemory: Size | None = Field(None, ge=1, description="Redis memory above that of the empty server.")
    eviction: Literal[
        "allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random",
        "volatile-ttl", "noeviction",
    ] = "allkeys-lru"  # fmt: skip
    replica: Replica | None = Field(None, description="A streaming replica that serves the cache's loads.")

    @field_validator("duration", "ttl", "timeout")
    @classmethod
    def _positive(cls, duration: timedelta) -> timedelta:
        if duration < MILLISECOND:
            raise ValueError("must be at least 1ms")
        return duration

    @field_validator("eviction", mode="before")
    @classmethod
    def _policy_in_any_case(cls, policy: object) -> str:
        return plain_name(policy).replace("_", "-")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        limits = {
            "duration: with the warm-up it is over the limit of 24h": self.duration + self.warmup > timedelta(days=1),
            f"nodes: {self.workers} workers need at least as many nodes": self.nodes < self.workers,
            f"users: {self.workers} workers need at least as many users": self.users < self.workers,
            f"nodes: nodes times db_connections is over the limit of {MAX_CONNECTIONS}": (
                self.nodes * self.db_connections > MAX_CONNECTIONS
            ),
            "keys: keys times value_size is over the limit of 20GB": self.keys * self.value_size > MAX_DATABASE_BYTES,
            "categories: there are more categories than keys": bool(self.mix.page) and self.categories > self.keys,
            f"page_size: a category would have more than the limit of {MAX_PAGES_PER_CATEGORY:,} pages": (
                self.pages_per_category > MAX_PAGES_PER_CATEGORY
            ),
            f"faults: one would fire more than the limit of {MAX_FIRINGS:,} times": any(
                fault.every and self.duration / fault.every > MAX_FIRINGS for fault in self.faults
            ),
            "eviction: it needs maxmemory": self.maxmemory is None and self.eviction != "allkeys-lru",
        }
        for message, broken in limits.items():
            if broken:
                raise ValueError(message)
        return self

    @property
    def pages_per_category(self) -> int:
        return -(-self.keys // (self.categories * self.page_size)) if self.mix.page else 0

    @property
    def ample_users(self) -> int:
        """So many that an operation seldom finds its user still busy with the one before."""
        if self.rate == "max":
            return LEAST_USERS
        operation = 2 * MILLISECOND + self.delays.db.mean + 2 * self.delays.cache.mean
        under_way = self.rate * (1 + self.read_back) * operation.total_seconds()
        return min(MOST_USERS, max(LEAST_USERS, math.ceil(under_way / 0.02)))

    def faults_doing(self, damage: Damage) -> list[Fault]:
        return [fault for fault in self.faults if fault.behaviour.damage is damage]

    @property
    def conditions(self) -> set[str]:
        """What a promise must cover to apply to this workload."""
        settings = {"external_write": self.mix.external_write, "eviction": self.maxmemory, "replica": self.replica}
        return {fault.kind for fault in self.faults} | {name for name, value in settings.items() if value}


class Workload(Settings):
    seed: Count = Field(1, ge=0, lt=2**62)
    strategies: dict[str, dict[str, Any]] = Field({}, description="Options by strategy name.")
    thresholds: dict[str, str] = Field({}, description='Limits on figures of summary.json, such as "< 0.01".')

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(self.model_dump(mode="json", include=set(Settings.model_fields)))
