"""How an exchange with a keeper can fail. Every message says what happened, and `hint` what to do next."""


class WireError(Exception):
    """The keeper could not do what was asked."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class Refused(WireError):
    """The request is itself wrong: repeating it cannot succeed."""


class NoReply(WireError):
    """The keeper closed the connection with no answer, as when it restarts."""


class OtherRelease(WireError):
    """The keeper and its caller are of different releases, so nothing was changed."""
