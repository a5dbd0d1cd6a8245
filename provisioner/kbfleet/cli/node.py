"""kbfleet node."""

from typing import Annotated

import typer

from kbfleet.cli.changing import DryRunOption, Invocation, changes_fleet
from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import print_listing

app = typer.Typer(
    help="List nodes, drain one for maintenance, and recover from a dead one.", no_args_is_help=True
)

Node = Annotated[str, typer.Argument(help="The node's name.")]


@app.command("list")
def list_nodes(file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """List each node's state, the memory that it has left for agents, and its workspaces.

    Example: kbfleet node list --json
    """
    from kbfleet.config.values import MIB, format_size

    with open_fleet(file) as fleet:
        nodes = fleet.list_nodes()
    rows = [
        (
            one["name"],
            one["state"],
            "yes" if one["answers"] else "no",
            "" if one["memory_left"] is None else format_size(one["memory_left"] // MIB * MIB),
            ", ".join(one["workspaces"]),
        )
        for one in nodes
    ]
    print_listing(json, nodes, ("Node", "State", "Answers", "Memory left", "Workspaces"), rows, "")


@app.command()
@changes_fleet
def drain(call: Invocation, node: Node, dry_run: DryRunOption = False) -> None:
    """Move every workspace off a node, and place none there until it rejoins.

    If it stops half-way, the same command finishes it.

    Example: kbfleet node drain pve2
    """
    if dry_run:
        return call.rehearse_plan(call.fleet.plan_drain(node))
    reviewed = call.review(lambda: call.fleet.plan_drain(node), edits=False)
    with call.progress(f"Run `kbfleet node drain {node}` again.", with_plan=reviewed is None):
        report = call.fleet.drain_node(node, allow=call.allow, reviewed=reviewed)
    return call.sum_up(report)


@app.command()
@changes_fleet
def recover(call: Invocation, node: Node, dry_run: DryRunOption = False) -> None:
    """Fence a dead node from Ceph, and start its workspaces on the others. Power it off first.

    Example: kbfleet node recover pve2 --allow fence
    """
    from kbfleet import changes

    call.run(changes.recover_node(node), dry_run=dry_run)


@app.command()
@changes_fleet
def rejoin(call: Invocation, node: Node, dry_run: DryRunOption = False) -> None:
    """Lift a node's drain or its fence. No workspace moves back by itself.

    Example: kbfleet node rejoin pve2
    """
    from kbfleet import changes

    call.run(changes.rejoin_node(node), dry_run=dry_run)
