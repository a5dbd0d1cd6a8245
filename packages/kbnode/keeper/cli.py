"""`kb keeper`: the commands that run on the node. Each imports only what it needs."""

import argparse
import os
import sys
from pathlib import Path

from kbvault.errors import VaultError
from kbwire.errors import Refused, WireError


def run(arguments: argparse.Namespace) -> int:
    try:
        return _dispatch(arguments)
    except (VaultError, WireError, OSError) as error:
        print(f"{error} {getattr(error, 'hint', '')}".strip(), file=sys.stderr)
        return 2 if isinstance(error, Refused) else 1


def _dispatch(arguments: argparse.Namespace) -> int:
    name = arguments.workspace
    if arguments.command in ("call", "gate"):
        from kbnode.keeper import relay

        if arguments.command == "call":
            relay.call(name, arguments.operation)
        else:
            relay.gate(name, arguments.person)
    elif arguments.command in ("setup", "teardown"):
        from kbnode.keeper.root import setup

        if os.geteuid() != 0:
            raise Refused(f"`kb keeper {arguments.command}` needs root.")
        (setup.setup if arguments.command == "setup" else setup.teardown)(name)
    elif arguments.command == "backups":
        from kbnode.keeper.root.backup_sets import answer

        sys.stdout.write(answer(name, arguments.operation, sys.stdin.buffer.read()))
    else:
        from kbnode.keeper.workspace import Workspace, workspace_file

        workspace = Workspace.load(Path(arguments.config or workspace_file(name)))
        if arguments.command == "run":
            from kbnode.keeper.sandbox.daemon import serve

            return serve(workspace)
        from kbnode.keeper.root.scheduled import back_up

        back_up(workspace)
    return 0
