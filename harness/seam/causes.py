"""The operation on whose behalf a call is made, also from a timer or a task that it left behind."""

from contextvars import ContextVar

from harness.records import BACKGROUND, NO_LOAD, NONE


class Cause:
    actor = BACKGROUND
    user = NONE
    write_id = NONE
    source = NO_LOAD
    loaded_ns = NONE
    over = False

    def write_for(self, subject: int) -> int:
        return self.write_id


NOBODY = Cause()
cause: ContextVar[Cause] = ContextVar("cause", default=NOBODY)
