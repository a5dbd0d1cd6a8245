"""The service's socket. It listens before the SDK is imported, so that relays wait and do not give up."""

import os
import socket
import stat

from kbvault.errors import BadRequest, Unavailable


def listen(path: str) -> socket.socket:
    if not path:
        raise BadRequest("No socket given. Pass --socket PATH, or set KB_SOCKET.")
    listener = socket.socket(socket.AF_UNIX)
    previous_mask = os.umask(0o077)
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        _remove_leftover(path)
        listener.bind(path)
    except OSError as error:
        listener.close()
        raise Unavailable(
            f"Cannot listen at {path}: {error.strerror or error}. Choose another --socket."
        ) from None
    finally:
        os.umask(previous_mask)
    listener.listen(128)
    return listener


def _remove_leftover(path: str) -> None:
    if not os.path.lexists(path) or not stat.S_ISSOCK(os.lstat(path).st_mode):
        return
    with socket.socket(socket.AF_UNIX) as caller:
        if caller.connect_ex(path) == 0:
            raise Unavailable(
                f"A service is already listening at {path}. Stop it first, or choose another --socket."
            )
    os.unlink(path)
