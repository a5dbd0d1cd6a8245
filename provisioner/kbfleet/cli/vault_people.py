"""The `vault` commands for people: their own copy of the notes, and the usage report."""

import dataclasses
import time
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.common import (
    DEFAULT_FILE,
    FileOption,
    JsonOption,
    YesOption,
    confirm,
    console,
    error_console,
    open_fleet,
    print_json,
)
from kbfleet.cli.vault_options import TIME_HELP, WorkspaceArgument, count, harmless, print_table
from kbfleet.errors import KbfleetError, NotFoundError, UsageError
from kbfleet.text import suggest

if TYPE_CHECKING:
    from kbfleet.vaults.sync import Address, LocalFolder, Remote, SyncResult

_TERMINAL_ROWS = 10
_TERMINAL_BARS = 31
_BARS = "▁▂▃▄▅▆▇█"


def sync(
    workspace: WorkspaceArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to open in Obsidian.")],
    watch: Annotated[bool, typer.Option("--watch", help="Keep syncing until Ctrl-C.")] = False,
    interval: Annotated[float, typer.Option(min=1, help="With --watch: seconds between syncs.")] = 5,
    host: Annotated[
        str | None, typer.Option(help="The vault's host. By default, from the fleet file.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Its SSH port.")] = None,
    identity: Annotated[
        Path | None,
        typer.Option("--identity", "-i", exists=True, dir_okay=False, help="Your private SSH key."),
    ] = None,
    yes: YesOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Keep a local folder in step with a vault, both ways. Needs git, ssh and your key; no token.

    DIR remembers the host and the key. Status 1 means that some note could not be synced.

    Example: kbfleet vault sync research ~/research --host pve.example.org --watch
    """
    from kbfleet.vaults.sync import Address, LocalFolder, Remote
    from kbfleet.vaults.sync import sync as sync_once

    with LocalFolder(folder) as local:
        if local.address and local.address.workspace != workspace:
            raise UsageError(f"{folder} is a copy of {local.address.workspace}.", "Use another folder.")
        address = Address(workspace, host) if host else local.address or _address_in(file, workspace)
        if host and local.address:
            same_host = local.address.host == host
            address = local.address if same_host else Address(workspace, host, None, local.address.identity)
        key = str(identity.resolve()) if identity else address.identity
        address = dataclasses.replace(address, port=port or address.port, identity=key)
        if local.address is None and (notes := local.scan().notes):
            confirm(f"{folder} already holds {count(len(notes), 'note')}. Share them with {workspace}?", yes)
        local.address = address
        remote = Remote(address, local.state)
        result = sync_once(local, remote)
        local.save()
        if json and not watch:
            print_json(result)
        else:
            _show_sync(result, json, already_said={})
            error_console.print(
                f"{count(len(local.base), 'note')} in step. Only Markdown notes are synced: your .obsidian/ "
                f"and {count(result.attachments, 'attachment')} stay untouched on this computer."
            )
        if watch:
            _watch(local, remote, interval, json, result)
    if result.skipped:
        raise typer.Exit(1)


def report(
    workspace: WorkspaceArgument,
    since: Annotated[str, typer.Option(help=f"The period's start: {TIME_HELP}.")] = "30d",
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write it as one self-contained page.")
    ] = None,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Show what agents search for, read and write, and what the vault lacks.

    Example: kbfleet vault report research --html research.html
    """
    from kbfleet.vaults.report_views import listings, render_page, timelines
    from kbfleet.vaults.times import shown

    found = open_fleet(file).vaults.report(workspace, since=since)
    if html:
        try:
            html.write_text(render_page(found), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {html}: {error.strerror}.") from None
        error_console.print(f"Wrote {html}.")
    if json:
        print_json(found)
        return
    console.print(f"{workspace}, since {shown(found.since)}: {count(len(found.notes_by_reads), 'note')}")
    console.print("\nActivity per agent", style="bold")
    bars = timelines(found, _TERMINAL_BARS)
    tallest = max((bar.total for timeline in bars.values() for bar in timeline), default=0)
    rows = (
        (
            agent,
            *(sum(getattr(bar, kind) for bar in timeline) for kind in ("searches", "reads", "writes")),
            "".join(_BARS[(bar.total * len(_BARS) - 1) // tallest] if bar.total else "·" for bar in timeline),
        )
        for agent, timeline in bars.items()
    )
    print_table(("Agent", "Searches", "Reads", "Writes", "Over time"), rows, "  ")
    for listing in listings(found, _TERMINAL_ROWS):
        console.print(f"\n{listing.title}", style="bold")
        if listing.rows:
            print_table(listing.columns, listing.rows, "  ")
        else:
            console.print(f"  {listing.if_empty}")
        if listing.more:
            console.print(f"  And {listing.more:,} more, which --html and --json list.")


def _address_in(file: Path, workspace: str) -> "Address":
    from kbfleet.config.load import parse_fleet, read_fleet_text
    from kbfleet.vaults.sync import Address

    ask = "Pass --host with the address of the node that holds the vault."
    if not file.exists():
        raise UsageError(f"There is no {file} to find the host in.", ask)
    config = parse_fleet(read_fleet_text(file), file)
    if workspace not in config.workspaces:
        raise NotFoundError(f"{file} has no workspace {workspace}.", suggest(workspace, config.workspaces))
    node = config.workspaces[workspace].node
    if node is None and len(config.nodes) > 1:
        raise UsageError(f"{file} does not say which node holds {workspace}.", ask)
    node = node or next(iter(config.nodes))
    return Address(
        workspace, config.ssh_address(node), config.nodes[node].port, None, config.nodes[node].host_key
    )


def _watch(local: "LocalFolder", remote: "Remote", interval: float, json: bool, last: "SyncResult") -> None:
    from kbfleet.vaults.sync import sync as sync_once

    trouble = ""
    try:
        while True:
            time.sleep(interval)
            try:
                result = sync_once(local, remote, hurry=False)
            except KbfleetError as error:
                if str(error) != trouble:
                    error_console.print(f"{error} Still trying.")
                trouble = str(error)
                continue
            _show_sync(result, json, already_said=last.skipped)
            last, trouble = result, ""
    except KeyboardInterrupt:
        raise typer.Exit from None


def _show_sync(result: "SyncResult", json: bool, already_said: dict[str, str]) -> None:
    lines = [
        *(f"received  {path}" for path in result.received),
        *(f"merged    {path}" for path in result.merged),
        *(f"sent      {path}" for path in result.sent),
        *(f"to .trash {path}" for path in result.trashed),
        *(f"conflict  {path}: your version is now {copy}" for path, copy in result.conflicts.items()),
        *(
            f"skipped   {path}: {why}"
            for path, why in result.skipped.items()
            if already_said.get(path) != why
        ),
    ]
    if json and lines:
        print(dumps(dataclasses.asdict(result)), flush=True)
    elif lines:
        print("\n".join(map(harmless, lines)), flush=True)
