"""The arguments and help of `kb keeper`, `kb gateway`, `kb tasks` and `kb rbd`."""

import argparse
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address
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
# Each with its arguments.
_RBD_COMMANDS = {
    "up": ("serve a vault that the cluster has placed on this node", "fleet workspace volume"),
    "mount": ("make, mount and grow a vault", "fleet workspace volume"),
    "down": ("stop serving a vault, and unmap it", "workspace"),
    "save": ("copy a workspace's descriptions, export and timers to its image", "workspace"),
    "copy": ("copy a vault from the node's own disks to new images", "fleet workspace volume storage"),
    "delete": ("delete the images of a vault that no workspace has", "fleet storage volume"),
    "holders": ("print the addresses that hold a vault's images", "fleet storage volume"),
    "fence": ("shut an address out of Ceph", "address"),
    "unfence": ("let an address into Ceph again", "address"),
    "boot": ("serve the vaults that still belong here (systemd does this)", ""),
    "shut-down": ("unmap all vaults until the next boot (systemd does this)", ""),
}
_RBD_SAMPLES = {
    "fleet": "studio",
    "workspace": "research",
    "volume": "kb-research-70000",
    "storage": "ceph",
    "address": "192.0.2.11",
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
    _add_rbd(add("rbd", "look after the vaults on Ceph, on the node (as root)", "kb rbd down research", ""))


def _add_rbd(parser: Parser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    kinds: dict[str, Callable[[str], object]] = {"storage": str, "address": ip_address}
    for name, (summary, arguments) in _RBD_COMMANDS.items():
        is_sized = name in ("mount", "copy")
        words = ["kb rbd", name, *map(_RBD_SAMPLES.__getitem__, arguments.split())]
        words += [f"--size {1 << 30} --state-size {1 << 34}"] if is_sized else []
        command = add_command(commands, name, summary, " ".join(words), "kbnode.rbd.cli.main")
        for argument in arguments.split():
            command.add_argument(argument, type=kinds.get(argument, _name))
        if is_sized:
            command.add_argument("--size", type=int, required=True, help="of the notes, in bytes")
            command.add_argument("--state-size", type=int, required=True, help="of all the rest")
        if name == "mount":
            command.add_argument("--create", action="store_true", help="make the images if there are none")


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
        command.add_argument("workspace", type=partial(_name, what="a workspace's name"))
        if last:
            command.add_argument(last)
        if name in ("run", "backup"):
            command.add_argument("--config", help="default: /etc/kbfleet/workspaces/WORKSPACE.json")


def _name(name: str, what: str = "a name") -> str:
    if not (name.isascii() and name.replace("-", "").isalnum()):
        raise argparse.ArgumentTypeError(f"{name!r} is not {what}")
    return name
