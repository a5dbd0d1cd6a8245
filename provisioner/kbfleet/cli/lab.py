"""kbfleet lab: a Proxmox stand-in on this machine."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbfleet.cli.options import EXIT_UNHEALTHY, JsonOption
from kbfleet.cli.output import console, error_console, print_json, print_result

if TYPE_CHECKING:
    from kblab.lifecycle import Status

app = typer.Typer(help="Run a Proxmox stand-in that boots real VMs on this machine.", no_args_is_help=True)


@app.command()
def up(
    version: Annotated[str, typer.Option(help="The Proxmox version to play: 8.4 or 9.")] = "9",
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="Where to write the fleet file. By default, in the lab's folder."),
    ] = None,
    json: JsonOption = False,
    stock: Annotated[
        bool, typer.Option("--stock", help="Use an untrimmed guest image that boots through GRUB. Slower.")
    ] = False,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Play two nodes that share a real Ceph.")
    ] = False,
) -> None:
    """Start the lab and write a fleet file for it. Needs root.

    Example: kbfleet lab up -f lab.yml && kbfleet apply -f lab.yml
    """
    from kbfleet.demo import lab

    if file:
        lab.check_replaceable(file)
    info = lab.start(version, error_console.print, stock=stock, cluster=cluster)
    fleet_file = lab.write_fleet_file(info, file).absolute()
    _show(lab.status(), fleet_file, json)
    if not json:
        console.print(f"\nNext: kbfleet apply -f {fleet_file}")


@app.command()
def down(
    keep_logs: Annotated[
        bool, typer.Option("--keep-logs", help="Keep the lab's log and the VMs' consoles.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Stop the lab, and delete its VMs and vaults. The cached images stay.

    Example: kbfleet lab down
    """
    from kbfleet.demo import lab

    was_running = lab.stop(keep_logs=keep_logs)
    said = "The lab is down." if was_running else "The lab was not running."
    print_result(json, {"running": False, "was_running": was_running}, said)


@app.command()
def status(json: JsonOption = False) -> None:
    """Show how to reach the lab. Exits 3 if it is down, or if a node has no power.

    Example: kbfleet lab status --json
    """
    from kbfleet.demo import lab

    current = lab.status()
    default = lab.default_fleet_file(current.info) if current else None
    _show(current, default if default and default.exists() else None, json)
    if not (current and current.node_powered):
        raise typer.Exit(EXIT_UNHEALTHY)


def _show(current: "Status | None", fleet_file: Path | None, json: bool) -> None:
    if current is None:
        print_result(json, {"running": False}, "The lab is not running. Start it with: kbfleet lab up")
    elif json:
        print_json(_report(current, fleet_file))
    else:
        info = current.info
        login = f"ssh -i {info.key_file} -o UserKnownHostsFile={info.known_hosts_file} -p {info.ssh_port}"
        rows = {
            "Proxmox": f"{info.release} at {info.api_url}, {'with KVM' if info.kvm else 'emulated'}",
            "Node": f"{login} root@{info.ssh_address}" if current.node_powered else "no power",
            **{
                f"Node {name}": f"the same, on port {node['port']}" for name, node in info.other_nodes.items()
            },
            "Running VMs": ", ".join(map(str, current.running_vms)) or "none",
            "Fleet file": fleet_file,
            "Logs": info.logs,
        }
        for label, value in rows.items():
            if value:
                console.print(f"{label:<12} {value}")


def _report(current: "Status", fleet_file: Path | None) -> dict[str, Any]:
    # Secrets are the fields left out of the repr.
    public = [field.name for field in dataclasses.fields(current.info) if field.repr]
    return {
        "running": True,
        "node_powered": current.node_powered,
        "running_vms": current.running_vms,
        "fleet_file": fleet_file,
        **{name: getattr(current.info, name) for name in public},
    }
