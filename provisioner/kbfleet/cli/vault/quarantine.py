"""kbfleet vault quarantine."""

from pathlib import Path
from typing import Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import print_listing, print_result
from kbfleet.cli.vault.options import WorkspaceArgument
from kbfleet.errors import UsageError


def quarantine(
    workspace: WorkspaceArgument,
    release: Annotated[
        str | None, typer.Option(metavar="ID", help="Put this file back into the vault.")
    ] = None,
    path: Annotated[str, typer.Option("--as", help="With --release: another path for it.")] = "",
    replace: Annotated[
        bool, typer.Option("--replace", help="With --release: write over the note at that path.")
    ] = False,
    save: Annotated[
        str | None, typer.Option(metavar="ID", help="Copy this item to ID.quarantined here, to examine it.")
    ] = None,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """List what the guard took out of the vault, or release one item.

    Example: kbfleet vault quarantine research --release 3fa1c09b7e --as skills/conventions.md
    """
    from kbfleet.vaults.times import shown

    if (release and save) or ((path or replace) and not release):
        raise UsageError("--as and --replace go with --release, and --save goes alone.")
    vaults = open_fleet(file).vaults
    if release:
        broken, said = vaults.release(workspace, release, path=path, replace=replace), "Released."
        if broken:
            said += f" It breaks a rule ({broken}), so it stays only while unchanged, and is never synced."
        print_result(json, {"released": release, "exempt_from": broken}, said)
    elif save:
        content, target = vaults.read_quarantined(workspace, save), Path(f"{save}.quarantined")
        target.write_bytes(content)
        said = f"Saved as {target}. A folder is a tar archive. Treat it as hostile."
        print_result(json, {"file": target}, said)
    else:
        items, columns = vaults.quarantine(workspace), ("Id", "Time", "Made by", "Kind", "Path", "Reason")
        rows = [(i.id, shown(i.time), i.owner or "-", i.kind, i.path, i.reason) for i in items]
        print_listing(json, {"items": items}, columns, rows, "The quarantine is empty.")
