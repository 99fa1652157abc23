"""The operation on whose behalf a call is made, also from a timer or a task that it left behind."""

from contextvars import ContextVar

from harness.model.kinds import NONE
from harness.results.records import BACKGROUND, NO_LOAD


class Origin:
    actor = BACKGROUND
    user = NONE
    write_id = NONE
    source = NO_LOAD
    loaded_ns = NONE
    over = False

    def write_for(self, subject: int) -> int:
        return self.write_id


BACKGROUND_WORK = Origin()
origin: ContextVar[Origin] = ContextVar("origin", default=BACKGROUND_WORK)
