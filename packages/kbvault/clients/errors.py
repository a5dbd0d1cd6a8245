"""What `kb connect` can refuse, with the exit status of each."""


class ConnectError(Exception):
    """A settings file could not be read or saved."""

    status = 1


class BadInput(ConnectError):
    """An argument or a settings file is not usable. Nothing has been written."""

    status = 2
