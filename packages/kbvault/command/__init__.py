"""How `kb` starts and ends, on every kind of machine. The relays load this, so it imports little."""

import os
import sys
from collections.abc import Callable

from kbvault.errors import BadRequest, VaultError

DONE, FAILED, BAD_USAGE, UNHEALTHY = 0, 1, 2, 3
_INTERRUPTED = 130


def run_command(dispatch: Callable[[list[str]], int], argv: list[str] | None) -> int:
    if argv is None and sys.getfilesystemencoding() != "utf-8":
        # Names in a vault are UTF-8 whatever the locale, and Python settles this only as it starts.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    arguments = sys.argv[1:] if argv is None else argv
    try:
        return dispatch(arguments)
    except VaultError as error:
        print(f"kb: {error}", file=sys.stderr)
        return BAD_USAGE if isinstance(error, BadRequest) else FAILED
    except BrokenPipeError:
        return DONE  # whoever read our output has had enough
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        _flush()


def _flush() -> None:
    """Drop what is left for a reader that has gone, or Python complains of it on the way out."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
