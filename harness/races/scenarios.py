"""The small situations whose every order is tried."""

from dataclasses import dataclass, replace

from harness.model.kinds import EXTERNAL_WRITE, READ, WRITE


@dataclass(frozen=True)
class Role:
    """One operation."""

    name: str
    op: int
    user: int
    after: str | None = None  # the same user's previous operation
    node: str | None = None  # another role's node, in place of one of its own
    product: int = 0


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    roles: tuple[Role, ...]
    condition: str | None = None  # what a promise must cover to apply here
    session_of: int | None = None  # judge only whether this user reads their own write
    time_passes: bool = False  # keys may lapse, and clocks leap

    @property
    def products(self) -> list[int]:
        return sorted({role.product for role in self.roles})

    @property
    def conditions(self) -> set[str]:
        return {self.condition} if self.condition else set()

    @property
    def guarantee(self) -> str:
        return "never_stale" if self.session_of is None else "read_your_writes"

    @property
    def is_plain(self) -> bool:
        """Two operations, and nothing goes wrong."""
        return len(self.roles) == 2 and self.condition in (None, "external_write") and not self.time_passes

    @property
    def has_one_node(self) -> bool:
        return len({role.node or role.name for role in self.roles}) == 1

    @property
    def has_a_lone_reader(self) -> bool:
        return not self.shared_nodes and any(role.op == READ for role in self.roles)

    @property
    def sharing_a_node(self) -> "Scenario | None":
        """The same with two operations on one node, where no other scenario has that. It matters if nodes remember."""
        last = self.roles[-1]
        if last.after:
            host, words = "reader", "the two reads share a node"
        elif sum(role.op == WRITE for role in self.roles) == 2:
            host, words = "writer", "the writers share a node"
        elif self.time_passes or self.condition in ("cache_errors", "eviction"):
            host, words = "reader", "reader and writer share a node"
        else:
            return None
        roles = *self.roles[:-1], replace(last, node=host)
        return replace(self, roles=roles, description=f"{self.description}; {words}")

    @property
    def shared_nodes(self) -> set[str]:
        return {role.node for role in self.roles if role.node}


_READER, _WRITER, _SECOND = Role("reader", READ, 0), Role("writer", WRITE, 1), Role("writer 2", WRITE, 2)
_NEIGHBOUR = Role("reader 2", READ, 3, node="reader")
SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("read_write", "a reader and a writer", (_READER, _WRITER)),
        Scenario("two_writers", "two writers", (_WRITER, _SECOND)),
        Scenario("two_products", "two writers of different products", (_WRITER, Role("writer 2", WRITE, 2, product=1))),
        Scenario("read_two_writers", "a reader and two writers", (_READER, _WRITER, _SECOND)),
        Scenario("shared_node", "two readers on one node, and a writer", (_READER, _NEIGHBOUR, _WRITER)),
        Scenario(
            "one_node",
            "two readers and a writer, all on one node",
            (_READER, _NEIGHBOUR, Role("writer", WRITE, 1, node="reader")),
        ),
        Scenario("node_crash", "the writer's node may die at any step", (_READER, _WRITER), "node_crash"),
        Scenario("cache_failure", "one cache command may fail", (_READER, _WRITER), "cache_errors"),
        Scenario("eviction", "one key may be evicted at any point", (_READER, _WRITER), "eviction"),
        Scenario("expiry", "a TTL or a time limit may run out at any point", (_READER, _WRITER), time_passes=True),
        Scenario("replica", "loads read a replica that lags", (_READER, _WRITER), "replica", time_passes=True),
        Scenario("external_write", "a script writes", (_READER, Role("script", EXTERNAL_WRITE, 1)), "external_write"),
        Scenario(
            "read_own_write",
            "a user reads after writing, beside another reader",
            (_READER, _WRITER, Role("writer's read", READ, 1, after="writer")),
            session_of=1,
        ),
    )
}
