"""kbfleet workspace."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kbfleet.cli.changing import (
    DryRunOption,
    ExistOkOption,
    Invocation,
    MissingOkOption,
    SetOption,
    UpdateOption,
    changes_fleet,
)
from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import console, print_json, print_table

app = typer.Typer(help="Create, list, grow, move, remove and erase workspaces.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The workspace's name.")]


@app.command()
@changes_fleet
def create(
    call: Invocation,
    name: Name,
    agent: Annotated[list[str] | None, typer.Option(help="An agent's name. Repeat it for more.")] = None,
    description: Annotated[str | None, typer.Option(help="What the workspace is for.")] = None,
    language: Annotated[str | None, typer.Option(help="en or fr.")] = None,
    vault_size: Annotated[str | None, typer.Option(help="The vault's cap, such as 2G.")] = None,
    node: Annotated[str | None, typer.Option(help="By default, the node with the most room.")] = None,
    assignments: SetOption = None,
    exist_ok: ExistOkOption = False,
    update: UpdateOption = False,
    dry_run: DryRunOption = False,
) -> None:
    """Add a workspace to the fleet file, and apply that alone.

    Example: kbfleet workspace create acme --agent alice --agent bob --language fr --yes
    """
    from kbfleet import changes
    from kbfleet.config.assignments import with_assignments

    settings: dict[str, Any] = {"agents": {one: {} for one in agent} if agent else None, "node": node}
    settings |= {"description": description, "language": language, "vault_size": vault_size}
    settings = with_assignments(settings, ("workspaces", "new"), assignments or ())
    agents = settings.pop("agents", ())
    if not isinstance(agents, dict):
        agents = {one: {} for one in ([agents] if isinstance(agents, str) else agents)}
    change = changes.create_workspace(name, agents, settings, exist_ok=exist_ok)
    given = settings | {"agents": agents} if agents else settings
    call.run(changes.or_update(change, given) if update else change, dry_run=dry_run)


@app.command("list")
def list_workspaces(file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """List the workspaces, and the archived vaults of those that were removed.

    Example: kbfleet workspace list --json
    """
    from kbfleet.config.values import format_size

    with open_fleet(file) as fleet:
        workspaces, archives = fleet.list_workspaces(), fleet.list_archives()
    if json:
        print_json({"workspaces": workspaces, "archives": archives})
        return
    rows = (
        (one["name"], one["node"] or "not applied", format_size(one["vault_size"]), ", ".join(one["agents"]))
        for one in workspaces
    )
    print_table(("Workspace", "Node", "Vault", "Agents"), rows)
    for archive in archives:
        console.print("Archived {archived}: {workspace}, on {node} in {device}".format_map(archive))


@app.command()
@changes_fleet
def grow(
    call: Invocation,
    name: Name,
    size: Annotated[str, typer.Argument(help="The vault's new cap, such as 5G.")],
) -> None:
    """Grow a vault while it is in use.

    Example: kbfleet workspace grow acme 5G
    """
    from kbfleet import changes

    call.run(changes.grow_vault(name, size))


@app.command()
@changes_fleet
def move(
    call: Invocation,
    name: Name,
    node: Annotated[str, typer.Argument(help="The node to move it to.")],
    backup: Annotated[
        Path | None, typer.Option(help="The backup to write, if one is needed. By default, NAME-moved.tar.")
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Move a workspace to another node. On shared storage, its VMs restart there with their disks.

    Any other is backed up, restored there and given new VMs, which needs --allow destroy.
    If it stops half-way, the same command finishes the move.

    Example: kbfleet workspace move acme pve2
    """
    if dry_run:
        call.rehearse_plan(call.fleet.plan_move(name, node, backup))
        return
    reviewed = call.review(lambda: call.fleet.plan_move(name, node, backup), edits=True)
    with call.progress("Run the same command again to finish the move.", with_plan=reviewed is None):
        report = call.fleet.move_workspace(name, node, backup, allow=call.allow, reviewed=reviewed)
    call.sum_up(report)
    call.output.print(f"{name} is on {node}.")


@app.command()
@changes_fleet
def remove(
    call: Invocation,
    name: Name,
    delete_vault: Annotated[
        bool,
        typer.Option(
            "--delete-vault", help="Erase its notes, history, usage, archives and daily backups too."
        ),
    ] = False,
    missing_ok: MissingOkOption = False,
    dry_run: DryRunOption = False,
) -> None:
    """Take a workspace out of the fleet file, destroy its VMs and archive its vault.

    Example: kbfleet workspace remove acme --yes
    """
    from kbfleet import changes

    if missing_ok and not call.fleet.has(name, with_archives=delete_vault):
        call.say_gone(name)
    else:
        change = changes.remove_workspace(name, delete_vault=delete_vault, missing_ok=missing_ok)
        call.run(change, name_to_type=name if delete_vault else "", dry_run=dry_run)


@app.command()
@changes_fleet
def purge(call: Invocation, name: Name) -> None:
    """Erase the archived notes, history and usage of a workspace that was removed or moved.

    Example: kbfleet workspace purge acme
    """
    from kbfleet import changes

    call.run(changes.purge_workspace(name), name_to_type=name)
