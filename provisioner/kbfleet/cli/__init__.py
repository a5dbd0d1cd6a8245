"""The `kbfleet` command."""

import io
import sys

from kbfleet.errors import KbfleetError, problems_in


def main() -> None:
    from kbfleet.cli.app import app
    from kbfleet.cli.output import error_console

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal that lacks a character is no reason to fail. With no line left in a buffer, a closed
            # pipe is met inside the command, where Typer ends it quietly.
            stream.reconfigure(errors="replace", line_buffering=True)
    try:
        app(prog_name="kbfleet")
    except KbfleetError as error:
        error_console.print(error.message, style="red")
        if error.hint:
            error_console.print(error.hint)
        sys.exit(error.exit_status)
    except OSError as error:
        error_console.print(problems_in(error)[0].message, style="red")
        error_console.print("Check the path, its permissions and the free space, then run the command again.")
        sys.exit(1)
