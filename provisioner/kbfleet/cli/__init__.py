"""The `kbfleet` command."""

import io
import os
import sys

from kbfleet.errors import KbfleetError


def main() -> None:
    from kbfleet.cli.app import app
    from kbfleet.cli.output import error_console

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a terminal that lacks a character is no reason to fail
    try:
        app(prog_name="kbfleet")
    except KbfleetError as error:
        error_console.print(error.message, style="red")
        if error.hint:
            error_console.print(error.hint)
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        error_console.print(
            f"{error.filename or 'A local operation failed'}: {error.strerror or error}.", style="red"
        )
        error_console.print("Check the path, its permissions and the free space, then run the command again.")
        sys.exit(1)
