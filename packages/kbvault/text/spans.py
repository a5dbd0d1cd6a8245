"""Lengths of time as people type them."""

import re

_SPAN = re.compile(r"([0-9]{1,9})\s*(s|sec|second|m(?!s)|min|minute|h|hour|d|day|w|week)s?(?:\s+ago)?")
_CAPITAL_M = re.compile(r"[0-9]+\s*M\b")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def is_ambiguous(text: str) -> bool:
    """Check for a span such as `1M`, which is a month to systemd and many other programs, or a minute."""
    return bool(_CAPITAL_M.match(text.strip()))


def span_seconds(text: str) -> int | None:
    """Read `90s`, `10 min` or `2 days ago`. Returns None for anything else, and for an ambiguous span."""
    if is_ambiguous(text):
        return None
    span = _SPAN.fullmatch(text.strip().lower())
    return int(span[1]) * _UNIT_SECONDS[span[2][0]] if span else None
