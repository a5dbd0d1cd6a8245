"""How long the keeper waits for things."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    quiet: float = 0.25  # a path is inspected once left alone for this long,
    overdue: float = 0.8  # or this long after its first change
    open_file: float = 4.0  # how long the history waits for a file to be closed
    commit: float = 2.5  # time for an agent's claim to arrive before its change is committed
    temporary: float = 60.0
    held_open: float = 3600.0  # editors' swap files and `.nfs*`, which last as long as their program
    silence: float = 70.0
    sweep: float = 600.0
    lock: float = 10.0
    trash: float = 30 * 86400.0
