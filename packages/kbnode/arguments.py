"""The arguments and help of `kb keeper`, `kb gateway` and `kb tasks`."""

import argparse
from functools import partial
from typing import Any

from kbvault.command.parsing import Parser, add_command, add_folder

_KEEPER_COMMANDS = {
    "setup": "prepare the vault, open it to its people and start its keeper (as root)",
    "teardown": "stop the keeper and shut people out; the history stays (as root)",
    "run": "be the keeper (systemd does this)",
    "backup": "back the vault up to its storage or its restic repository (a timer does this)",
    "backups": "list, adopt or erase the backups on Proxmox's storages (kbfleet does this)",
    "call": "pass a request on standard input to the running keeper (kbfleet does this)",
    "gate": "serve one of the workspace's people (sshd does this)",
}


def add_commands(commands: Any) -> None:
    add = partial(add_command, commands)
    _add_keeper(
        add("keeper", "guard a vault and keep its history, on the node", "kb keeper setup research", "")
    )
    gateway = add(
        "gateway",
        "add keys to agents' calls, on the node (systemd does this)",
        "kb gateway /etc/kbfleet/services/studio /var/lib/kb-gateway/studio",
        "kbnode.gateway.cli.run",
    )
    add_folder(gateway, "settings", help="what `kbfleet apply` and `kbfleet secret set` wrote")
    add_folder(gateway, "state", help="for the counts of tokens")
    add_folder(gateway, "--exports", default="/etc/exports.d", help="which say what addresses are trusted")
    gateway.add_argument("--fleet", help="count tokens for the task service of this fleet too")
    add_folder(gateway, "--libraries", help="holds aiohttp")
    _add_tasks(add("tasks", "keep the queues of a fleet, on the node", "kb tasks serve studio", ""))


def _add_tasks(parser: Parser) -> None:
    add = partial(add_command, parser.add_subparsers(dest="command", metavar="COMMAND", required=True))
    serve = add(
        "serve", "be the service (systemd does this)", "kb tasks serve studio", "kbnode.tasks.cli.serve"
    )
    serve.add_argument("fleet")
    add_folder(serve, "--libraries", help="holds aiohttp")
    summary = "pass a request on standard input to the running service (kbfleet does this)"
    call = add("call", summary, "kb tasks call studio list", "kbnode.tasks.cli.call")
    call.add_argument("fleet")
    call.add_argument("operation")
    summary = "queue a schedule's task (a timer does this)"
    turn = add("turn", summary, "kb tasks turn studio:research:review", "kbnode.tasks.cli.take_turn")
    turn.add_argument("schedule", metavar="FLEET:WORKSPACE:SCHEDULE")


def _add_keeper(parser: Parser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    lasts = {
        "call": ("operation", " status"),
        "backups": ("operation", " list"),
        "gate": ("person", " alice"),
    }
    for name, summary in _KEEPER_COMMANDS.items():
        last, sample = lasts.get(name, ("", ""))
        command = add_command(
            commands, name, summary, f"kb keeper {name} research{sample}", "kbnode.keeper.cli.run"
        )
        command.add_argument("workspace", type=_workspace_name)
        if last:
            command.add_argument(last)
        if name in ("run", "backup"):
            command.add_argument("--config", help="default: /etc/kbfleet/workspaces/WORKSPACE.json")


def _workspace_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "").isalnum()):
        raise argparse.ArgumentTypeError(f"{name!r} is not a workspace's name")
    return name
