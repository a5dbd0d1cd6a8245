"""kbfleet ssh, inventory and token: the ways in."""

import os
import shlex
import sys
from typing import Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, open_fleet
from kbfleet.cli.output import console, print_json
from kbfleet.domain.privileges import pool_name_problem, pveum_commands


def ssh(
    agent: Annotated[str, typer.Argument(help="workspace/agent, or the agent's name alone.")],
    command: Annotated[
        list[str] | None, typer.Argument(help="What to run, read by a shell as with ssh.")
    ] = None,
    root: Annotated[bool, typer.Option("--root", help="Be root, not the agent's user.")] = False,
    file: FileOption = DEFAULT_FILE,
) -> None:
    """Open a shell on an agent's VM, through its node, with both host keys checked.

    Example: kbfleet ssh alice -- kb search deploy
    """
    from kbfleet.proxmox.token import TOKEN_VARIABLE
    from kbfleet.workflows.login import ssh_command

    remote, is_terminal = " ".join(command or ()), sys.stdin.isatty() and sys.stdout.isatty()
    with open_fleet(file) as fleet:
        argv = ssh_command(
            fleet.config, fleet.state(), agent, remote, as_root=root, with_terminal=is_terminal
        )
    os.environ.pop(TOKEN_VARIABLE, None)
    os.execvp(argv[0], argv)


def inventory(file: FileOption = DEFAULT_FILE) -> None:
    """Print the Ansible inventory as JSON: groups vault_hosts, agents, and workspace_NAME for each.

    Example: kbfleet inventory | jq .agents
    """
    from kbfleet.ansible.inventory import fleet_inventory

    with open_fleet(file) as fleet:
        print_json(fleet_inventory(fleet.config, fleet.state()).for_script())


def token(file: FileOption = DEFAULT_FILE) -> None:
    """Print the commands that make this fleet's API token, with the least rights.

    Example: kbfleet token
    """
    from kbfleet.engine.revisions import FleetFile

    config = FleetFile.read(file).config
    show_token_commands(config.pool, config.storage.vms, config.storage.images, len(config.nodes))


def show_token_commands(pool: str, storage: str, image_storage: str, nodes: int = 1) -> None:
    console.print("To make a token with the least rights, run these as root on a node.")
    console.print("`pveversion` tells which list is yours. The last command shows the secret, once.")
    if "/" in pool:
        console.print("Leave out the `pveum pool add` of a pool that you already have.")
    for release in ("8.4", "9"):
        console.print(f"\n# Proxmox VE {release}")
        if problem := pool_name_problem(release, pool):
            console.print(f"# {problem}")
        for command in pveum_commands(release, pool, storage, image_storage, nodes=nodes):
            console.print(shlex.join(command))
