"""What the rest of kbfleet asks of a remote shell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Protocol


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: str


class Process(Protocol):
    """A running command that is spoken to line by line."""

    def send_line(self, line: str) -> None: ...

    def read_line(self, timeout: float) -> str:
        """Read the next line.

        Raises CommandError once the command has ended, and DeadlineError if it stays silent.
        """

    def close(self) -> None: ...


class Shell(Protocol):
    """Arguments are quoted: no text in `argv` is ever interpreted."""

    def run(
        self, argv: Sequence[str], *, input: bytes = b"", timeout: float = 120, check: bool = True
    ) -> Result:
        """Run a command to its end. With `check`, a failure raises CommandError."""

    def stream(
        self, argv: Sequence[str], source: IO[bytes] | None = None, sink: IO[bytes] | None = None
    ) -> Result:
        """Run a command with data of any size and with no deadline."""
