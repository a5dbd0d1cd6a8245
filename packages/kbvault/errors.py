"""What can go wrong. Every message says what happened and what to do next."""


class VaultError(Exception):
    """A real failure, worded for whoever asked. `hint` says what to do next, if the message does not."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class BadRequest(VaultError):
    """An argument or a settings file is wrong."""


class Forbidden(VaultError):
    """The vault's rules do not allow this path or this text."""


class Unavailable(VaultError):
    """The vault cannot be used for now: not mounted, stale, full or not answering."""


class LockTimeout(Unavailable):
    """Another writer kept the lock past the deadline."""


class NotANote(VaultError):
    """The path holds something that is not read as a note: a link, a FIFO, a huge file."""


class Declined(VaultError):
    """A routine outcome in which nothing was done: the note exists, has changed or is missing.

    MCP clients get a normal result, since some lock a server out after three errors.
    """


class OperationFailed(VaultError):
    """The keeper, or Git, could not do what was asked."""
