"""Faults that are armed, waiting for their occasion."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass
class _Trigger:
    kind: str
    pattern: re.Pattern[str]
    value: Any
    times: int | None


class Triggers:
    def __init__(self) -> None:
        self._armed: list[_Trigger] = []

    def arm(self, kind: str, pattern: str = "", value: Any = True, times: int | None = 1) -> None:
        if times is not None and times < 1:
            raise ValueError(f"times must be at least 1, or None for always, not {times}")
        self._armed.append(_Trigger(kind, re.compile(pattern), value, times))

    def fire(self, kind: str, subject: str = "") -> Any:
        """Use up the first fault that matches and return its value, or None."""
        for trigger in self._armed:
            if trigger.kind == kind and trigger.pattern.search(subject):
                if trigger.times == 1:
                    self._armed.remove(trigger)
                elif trigger.times is not None:
                    trigger.times -= 1
                return trigger.value
        return None

    def unfired(self) -> list[str]:
        return [
            f"{trigger.kind} {trigger.pattern.pattern}".strip() for trigger in self._armed if trigger.times
        ]
