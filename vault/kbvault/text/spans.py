"""Lengths of time as people type them."""

import re

_SPAN = re.compile(r"([0-9]{1,9})\s*(s|sec|second|m(?!s)|min|minute|h|hour|d|day|w|week)s?(?:\s+ago)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def span_seconds(text: str) -> int | None:
    """Read `90s`, `10 min` or `2 days ago`. Returns None for anything else."""
    span = _SPAN.fullmatch(text.strip().lower())
    return int(span[1]) * _UNIT_SECONDS[span[2][0]] if span else None
