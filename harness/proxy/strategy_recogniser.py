"""A strategy's keys and values, as they show on its library's connection."""

import re
from collections.abc import Sequence
from typing import Any

from harness.model import values
from harness.model.kinds import NONE
from harness.model.layout import subject_of
from harness.proxy.loads import Loads

_WORD_WITH_A_COLON = re.compile(rb"[\w-]+:[\w:-]+")


class StrategyRecogniser:
    loads: Loads | None = None  # the seam in Python records those

    def subjects_named(self, text: bytes) -> Sequence[int]:
        return [subject for subject in map(subject_of, _WORD_WITH_A_COLON.findall(text)) if subject != NONE]

    def subjects_given(self, parameter: bytes) -> Sequence[int]:
        return ()

    def write_in(self, parts: Sequence[Any]) -> int:
        return next((stamp[2] for stamp in map(values.find, parts) if stamp), NONE)
