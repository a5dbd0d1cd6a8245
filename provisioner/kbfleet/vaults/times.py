"""Times and versions as operators type them."""

import re
import time
from datetime import datetime, timedelta

from kbfleet.errors import UsageError
from kbvault.text.spans import is_ambiguous, span_seconds
from kbwire.keeper.messages import VERSION_ID

Moment = datetime | timedelta | str
"""A time, how long ago it was, or either as text: `2026-03-16 10:30`, `90m`."""

_EXAMPLES = (
    "Write how long ago (90s, 10m, 2h, 3d, 1w) or a time (2026-03-16 10:30, local unless it ends in Z)."
)


def to_epoch(moment: Moment) -> int:
    if isinstance(moment, str):
        moment = _parse(moment.strip())
    try:
        epoch = time.time() - moment.total_seconds() if isinstance(moment, timedelta) else moment.timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{moment} is out of range.", _EXAMPLES) from None
    return max(0, int(epoch))


def to_point(point: Moment) -> int | str:
    """Convert a time to the epoch, and leave the id of a version as it is. `ID^` is the version before it."""
    if isinstance(point, str) and VERSION_ID.fullmatch(text := point.strip().lower()):
        return text
    return to_epoch(point)


def shown(epoch: float) -> str:
    """Format a time in the local zone, in a form that `to_epoch` reads."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))


def _parse(text: str) -> datetime | timedelta:
    if text.lower() == "now":
        return timedelta()
    if is_ambiguous(text):
        raise UsageError(
            f"{text!r} is ambiguous: M can mean months or minutes.",
            "Write 30d for a month, or 1min for a minute.",
        )
    try:
        if (seconds := span_seconds(text)) is not None:
            return timedelta(seconds=seconds)
        return datetime.fromisoformat(re.sub(r"\s*(?:UTC|Z)$", "+00:00", text.upper()))
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time.", _EXAMPLES) from None
