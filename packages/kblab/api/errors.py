"""The ways a call can fail."""

from collections.abc import Mapping


class ApiError(Exception):
    """A reply of 400 or above. Inside a task, its reason becomes the exit status."""

    def __init__(self, status: int, reason: str, errors: Mapping[str, str] | None = None) -> None:
        details = "".join(f"\n{name}: {text}" for name, text in (errors or {}).items())
        super().__init__(f"{status} {reason}{details}")
        self.status = status
        self.reason = reason
        self.errors = dict(errors or {})


class Hangup(Exception):
    """Raised by a hook to drop the connection with no reply."""


class CommandError(Exception):
    """A `pveum` or `pvesm` command failed; the text is what it would print."""


def failure(reason: str) -> ApiError:
    """Proxmox reports ordinary refusals as 500."""
    return ApiError(500, reason)


def bad_parameters(errors: Mapping[str, str]) -> ApiError:
    return ApiError(400, "Parameter verification failed.", errors)


def bad_parameter(name: str, text: str) -> ApiError:
    return bad_parameters({name: text})


def forbidden(detail: str = "") -> ApiError:
    return ApiError(403, "Permission check failed" + (f" ({detail})" if detail else ""))
