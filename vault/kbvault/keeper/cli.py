"""`kb keeper`: the commands that run on the host. Each imports only what it needs."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kbvault.errors import Refused, VaultError

_COMMANDS = {
    "setup": "prepare the vault, open it to its people and start its keeper (as root)",
    "teardown": "stop the keeper and shut people out; the history stays (as root)",
    "run": "be the keeper (systemd does this)",
    "backup": "send a backup to the workspace's restic repository (a timer does this)",
    "call": "pass a request on standard input to the running keeper (kbfleet does this)",
    "gate": "serve one of the workspace's people (sshd does this)",
}


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return _dispatch(arguments)
    except (VaultError, OSError) as error:
        print(f"{error} {getattr(error, 'hint', '')}".strip(), file=sys.stderr)
        return 2 if isinstance(error, Refused) else 1


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kb keeper", description="Guard a vault on its host.", epilog="Example: kb keeper setup research"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        last = {"call": "operation", "gate": "person"}.get(name)
        example = f"Example: kb keeper {name} research" + {"call": " status", "gate": " alice"}.get(name, "")
        command = commands.add_parser(name, help=summary, description=summary, epilog=example)
        command.add_argument("workspace", type=_workspace_name)
        if last:
            command.add_argument(last)
        if name in ("run", "backup"):
            command.add_argument(
                "--config", type=Path, help="default: /etc/kbfleet/workspaces/WORKSPACE.json"
            )
    return parser


def _workspace_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "").isalnum()):
        raise argparse.ArgumentTypeError(f"{name!r} is not a workspace's name")
    return name


def _dispatch(arguments: argparse.Namespace) -> int:
    name = arguments.workspace
    if arguments.command in ("call", "gate"):
        from kbvault.keeper import relay

        if arguments.command == "call":
            relay.call(name, arguments.operation)
        else:
            relay.gate(name, arguments.person)
    elif arguments.command in ("setup", "teardown"):
        from kbvault.keeper.root import setup

        if os.geteuid() != 0:
            raise Refused(f"`kb keeper {arguments.command}` needs root.")
        (setup.setup if arguments.command == "setup" else setup.teardown)(name)
    else:
        from kbvault.api.keeper.workspace import Workspace, workspace_file

        workspace = Workspace.load(arguments.config or workspace_file(name))
        if arguments.command == "run":
            from kbvault.keeper.sandbox.daemon import serve

            return serve(workspace)
        from kbvault.keeper.root.restic import back_up

        back_up(workspace)
    return 0
