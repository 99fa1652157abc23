"""What the read-your-writes strategies share: the user's session remembers recent writes."""

from collections.abc import Sequence
from datetime import timedelta

from harness import Change, Duration, Promise, Query, Wrapper

SLOWEST_FILL = timedelta(seconds=5)


class OwnWrites(Wrapper):
    class Options(Wrapper.Options):
        base: str = "cdc_wal"
        window: Duration | None = None  # by default it outlasts the TTL, since a late fill can

    @property
    def window(self) -> timedelta:
        return self.ttl + SLOWEST_FILL if self.options.window is None else self.options.window

    @property
    def promises(self) -> Sequence[Promise]:  # type: ignore[override]
        # Once the window has closed, the user is safe only if the base's old entries have expired by then.
        bounds = [promise for promise in self.base.promises if promise.guarantee != "read_your_writes"]
        if self.window < self.ttl + SLOWEST_FILL or not bounds:
            return self.base.promises
        despite = max((promise.despite for promise in bounds), key=len)
        return (Promise("read_your_writes", despite), *self.base.promises)

    async def write(self, change: Change) -> None:
        self.remember(change, None)  # first, since the write may commit and then fail
        await self.base.write(change)
        self.remember(change, change.value)

    def remember(self, change: Change, value: bytes | None) -> None:
        recent, now = change.session.setdefault("recent writes", {}), self.now()
        for group in change.groups:  # the product, and its category's pages
            recent.pop(group.key, None)  # keeps the oldest first
            recent[group.key] = now + self.window.total_seconds(), value if group.key == change.key else None
        while recent and recent[oldest := next(iter(recent))][0] <= now:
            del recent[oldest]

    def recall(self, query: Query) -> tuple[bool, bytes | None]:
        """Whether this user wrote it within the window, and the value if that is known."""
        until, value = query.session.get("recent writes", {}).get(query.group, (0, None))
        return (True, value) if until > self.now() else (False, None)
