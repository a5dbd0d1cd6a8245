"""The errors that kbfleet raises. Each says what went wrong and, in `hint`, what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass

UNCHANGED = "Nothing was changed"


@dataclass(frozen=True)
class Problem:
    """One entry in a list of things to put right."""

    message: str
    hint: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


NO_QUORUM = Problem("The cluster has no quorum, and is read-only.", "Bring most of its nodes back first.")


class KbfleetError(Exception):
    """The root of every error that kbfleet raises on purpose."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class ProblemsError(KbfleetError):
    """Several problems, reported at once."""

    def __init__(self, message: str, problems: Sequence[Problem] = (), hint: str = "") -> None:
        super().__init__("\n".join([message, *(f"  - {problem}" for problem in problems)]), hint)
        self.problems = tuple(problems)


class UsageError(KbfleetError):
    """An argument that cannot be right."""

    exit_status = 2


class NotFoundError(UsageError):
    """No workspace, agent or node has that name."""


class AlreadyExistsError(UsageError):
    """The fleet file already holds that name."""


class FleetFileError(ProblemsError):
    """The fleet file is missing, unreadable or wrong."""

    exit_status = 2


class StaleFleetFileError(KbfleetError):
    """A script has changed the fleet since this copy of the file was made."""


class PreflightError(ProblemsError):
    """Something would stop the apply. Nothing was changed."""


class ConsentError(ProblemsError):
    """The plan needs a consent that was not given. Nothing was changed."""


class ApplyError(ProblemsError):
    """Some steps failed. The others were carried out, and a new apply takes up the rest."""


class DeadlineError(KbfleetError):
    """Something that we waited for did not happen in time."""


class ProxmoxError(KbfleetError):
    """The API refused a call, a task failed, or no answer came (`status` is then 0)."""

    def __init__(self, message: str, hint: str = "", status: int = 0) -> None:
        super().__init__(message, hint)
        self.status = status


class SshError(KbfleetError):
    """A machine could not be reached, or the connection broke."""


class HostKeyError(KbfleetError):
    """A machine showed a host key other than the pinned one, or none is pinned."""


class KeeperError(KbfleetError):
    """The keeper is not running, or could not do what was asked."""


class CommandError(KbfleetError):
    """A command failed on a node or a VM."""


def problems_in(error: KbfleetError | OSError) -> list[Problem]:
    """List what an error reports, for a command whose earlier stages have changed something."""
    if isinstance(error, OSError):
        return [Problem(f"{error.filename or 'A local operation failed'}: {error.strerror or error}.")]
    if isinstance(error, ProblemsError) and error.problems:
        return [*error.problems, *([Problem(error.hint)] if error.hint else [])]
    return [Problem(*(text.replace(f"{UNCHANGED}.", "").strip() for text in (error.message, error.hint)))]
