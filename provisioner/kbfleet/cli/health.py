"""kbfleet doctor, status and verify."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal
from rich.text import Text

from kbfleet.cli.options import DEFAULT_FILE, EXIT_UNHEALTHY, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import console, error_console, print_json, print_table, print_text, show_notice
from kbfleet.errors import KbfleetError, UsageError
from kbvault.text.formatting import age

if TYPE_CHECKING:
    from kbfleet.status import Status, WorkspaceStatus
    from kbfleet.workflows.verify.proof import Verdict


def doctor(file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """List everything that would stop an apply. It writes nothing.

    Example: kbfleet doctor
    """
    with open_fleet(file) as fleet:
        problems, notices = fleet.doctor()
    if json:
        print_json({"ok": not problems, "problems": problems, "notices": notices})
    else:
        for problem in problems:
            console.print(Text.assemble(("Problem: ", "red"), str(problem)))
        for notice in notices:
            show_notice(console, notice)
        if not problems:
            console.print("All checks passed: token, version, storage, network, SSH, capacity.")
    if problems:
        raise typer.Exit(1)


def status(
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print Prometheus text.")] = False,
) -> None:
    """Show the health of every vault and agent. Exits 3 on drift or ill health.

    Example: kbfleet status --prometheus > kbfleet.prom
    """
    from kbfleet.workflows.metrics import prometheus_text, unreachable_text

    if json and prometheus:
        raise UsageError("--json and --prometheus do not go together.", "Choose one.")
    with open_fleet(file) as fleet:
        try:
            found = fleet.status()
        except KbfleetError:
            if prometheus:  # a collector must see ill health, and not an empty file
                print_text(unreachable_text(fleet.config.name))
            raise
    if json:
        print_json(found.to_dict())
    elif prometheus:
        print_text(prometheus_text(found))
    else:
        show_status(found)
    if not found.healthy:
        raise typer.Exit(EXIT_UNHEALTHY)


def verify(file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """Prove the isolation with harmless probes from inside the VMs. Exits 3 unless every promise is shown.

    Example: kbfleet verify
    """
    with open_fleet(file) as fleet:
        verdicts = fleet.verify()
    held = all(verdict.held for verdict in verdicts)
    if json:
        print_json({"held": held, "promises": verdicts})
    else:
        show_verdicts(verdicts)
    if not held:
        error_console.print("`kbfleet plan --deep` shows what has drifted.")
        raise typer.Exit(EXIT_UNHEALTHY)


def show_verdicts(verdicts: "list[Verdict]") -> None:
    for verdict in verdicts:
        console.print(Text.assemble(_flag(verdict.held, "held    ", "BROKEN  "), verdict.promise))
        for breach in verdict.breaches:
            console.print(f"          {breach}")
    for line in dict.fromkeys(line for verdict in verdicts for line in verdict.not_probed):
        console.print(f"Not probed: {line}")


def show_status(found: "Status") -> None:
    vaults: list[Sequence[object]] = []
    agents: list[Sequence[object]] = []
    remarks = []
    for workspace in found.workspaces:
        mounted = _flag(workspace.mounted, "mounted", "NOT MOUNTED" if workspace.reachable else "NODE DOWN")
        space = f"{decimal(workspace.free)} of {decimal(workspace.size)}" if workspace.mounted else "-"
        vaults.append(
            (workspace.name, workspace.node, mounted, space, _flag(workspace.keeper, "running", "STOPPED"))
        )
        remarks += [f"Warning: {workspace.name}: {warning}" for warning in workspace.warnings]
        for agent in workspace.agents:
            key = f"{workspace.name}/{agent.name}"
            power = _flag(agent.power == "running", "running", agent.power.upper())
            version = f"{agent.version} (old)" if agent.version not in ("", found.version) else agent.version
            health = _flag(agent.mounted, "ok", "NO"), _flag(agent.mcp, "ok", "NO")
            condition = ("stopped", "-", "-") if agent.is_resting else (power, *health)
            agents.append((key, str(agent.vmid or "-"), agent.address, *condition, version or "-"))
            remarks += [f"Warning: {key}: {agent.error}"] if agent.error else []
    backups = [_backup_row(workspace) for workspace in found.workspaces]
    for columns, rows in (
        (("Workspace", "Node", "Vault", "Free", "Keeper"), vaults),
        (("Workspace", "Last backup", "Outlives the node", "Backups in"), backups),
        (("Agent", "VM", "Address", "Power", "Mount", "MCP", "Version"), agents),
    ):
        if rows:
            print_table(columns, rows)
            console.print()
    drift = () if found.applying else found.drift
    for label, lines in (("Problem", found.problems), ("Attention", found.signals), ("Note", found.notices)):
        remarks += [f"{label}: {line}" for line in lines]
    for remark in (*remarks, *(f"Drift: {line}" for line in drift)):
        console.print(remark)
    if found.applying:
        console.print(f"{found.applying} is changing the fleet now. Steps left: {len(found.drift)}.")
    else:
        console.print("`kbfleet apply --deep` repairs the drift." if drift else "No drift.")


def _backup_row(workspace: "WorkspaceStatus") -> Sequence[object]:
    if (backup := workspace.backup) is None:
        return workspace.name, "turned off", "-", "-"
    if backup.age is not None:
        last = age(time.time() - backup.age)
    elif backup.vault_was_empty:
        last = "none: the vault was empty"
    else:
        last = "none yet" if workspace.reachable else "unknown"
    outlives = Text("yes", "green") if backup.outlives_node else Text("NO", "yellow")
    shown = _flag(not workspace.backup_failed, last, f"FAILED (before: {last})")
    return workspace.name, shown, outlives if backup.place else "-", backup.place or "-"


def _flag(good: bool, if_good: str, if_bad: str) -> Text:
    return Text(if_good, "green") if good else Text(if_bad, "red")
