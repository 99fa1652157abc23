"""The operation on whose behalf a call is made, also from a timer or a task that it left behind."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from harness.model.kinds import NONE
from harness.results.records import BACKGROUND, NO_LOAD
from harness.seam.wire import Command

Exchange = tuple[Sequence[Command], Any]  # with their replies, or a future of those


class Origin:
    actor = BACKGROUND
    user = NONE
    write_id = NONE
    source = NO_LOAD
    loaded_ns = NONE
    over = False
    exchanges: list[Exchange] | None = None  # with Redis, if it wants to be told of them
    ran_own_sql = False

    def write_for(self, subject: int) -> int:
        return self.write_id


BACKGROUND_WORK = Origin()
origin: ContextVar[Origin] = ContextVar("origin", default=BACKGROUND_WORK)
