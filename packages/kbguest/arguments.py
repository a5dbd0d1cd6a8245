"""The arguments and help of `kb program`."""

from functools import partial
from typing import Any

from kbvault.command.parsing import add_command, add_folder


def add_commands(commands: Any) -> None:
    summary = "run this VM's agent program (kbfleet does this)"
    program = add_command(commands, "program", summary, "kb program setup", "")
    add = partial(add_command, program.add_subparsers(dest="command", metavar="COMMAND", required=True))
    add("setup", "give the program its vault and its gateway", "kb program setup", "kbguest.commands.set_up")
    work = add("work", "wait for a task, and do it", "kb program work", "kbguest.commands.work")
    add_folder(work, "--records", help="for the tasks' logs and sessions")
    remind = add(
        "remind", "check a failed command, as a hook", "kb program remind", "kbguest.commands.remind"
    )
    remind.add_argument("--quiet", action="store_true", help="record the error, and say nothing")
