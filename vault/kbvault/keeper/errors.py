from kbvault.errors import VaultError


class OperationFailed(VaultError):
    """A failure to show to the operator or person who asked, with what to do next."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class Refused(OperationFailed):
    """The request itself is wrong: repeating it cannot succeed."""
