"""kbfleet vault quarantine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import console, print_json, print_table
from kbfleet.cli.vault.options import WorkspaceArgument
from kbfleet.errors import UsageError

if TYPE_CHECKING:
    from kbfleet.vaults import QuarantinedItem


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
    if (release and save) or ((path or replace) and not release):
        raise UsageError("--as and --replace go with --release, and --save goes alone.")
    vaults = open_fleet(file).vaults
    result: dict[str, object]
    if release:
        broken = vaults.release(workspace, release, path=path, replace=replace)
        result = {"released": release, "exempt_from": broken}
        said = "Released." + (
            f" It breaks a rule ({broken}), so it stays only while unchanged, and is never synced."
            if broken
            else ""
        )
    elif save:
        content, target = vaults.read_quarantined(workspace, save), Path(f"{save}.quarantined")
        target.write_bytes(content)
        result, said = {"file": target}, f"Saved as {target}. A folder is a tar archive. Treat it as hostile."
    else:
        _list(vaults.quarantine(workspace), json)
        return
    if json:
        print_json(result)
    else:
        console.print(said)


def _list(items: "list[QuarantinedItem]", json: bool) -> None:
    from kbfleet.vaults.times import shown

    if json:
        print_json({"items": items})
    elif not items:
        console.print("The quarantine is empty.")
    else:
        rows = ((i.id, shown(i.time), i.owner or "-", i.kind, i.path, i.reason) for i in items)
        print_table(("Id", "Time", "Made by", "Kind", "Path", "Reason"), rows)
