"""The `vault` commands that move whole vaults: backups and imports."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, confirm, open_fleet
from kbfleet.cli.output import console, print_json
from kbfleet.cli.vault.options import DryRunOption, WorkspaceArgument
from kbvault.text.formatting import counted
from kbvault.text.terminal import safe_line

if TYPE_CHECKING:
    from kbfleet.vaults import LeftOut, Vaults


def backup(
    workspace: WorkspaceArgument,
    target: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The file to write, or a folder for WORKSPACE-TIME.tar.")
    ] = Path(),
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Copy a vault's notes and history into one tar file, checked byte for byte.

    Example: kbfleet vault backup research research.tar
    """
    if target.is_dir():
        target /= f"{workspace}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar"
    result = open_fleet(file).vaults.backup(workspace, target)
    if json:
        print_json(result)
    else:
        console.print(
            f"Wrote and checked {result.file}: {counted(result.notes, 'note')}, with their history."
        )


def restore_backup(
    vaults: "Vaults", workspace: str, source: Path, replace: bool, yes: bool, json: bool
) -> None:
    if replace:
        confirm(f"Lose the present notes and history of {workspace}, and load {source}?", yes)
    result = vaults.restore_backup(workspace, source, replace=replace)
    if json:
        print_json(result)
    else:
        _print_left_out(result.left_out)
        console.print(f"Restored and checked {counted(result.notes, 'note')}, with their history.")


def import_folder(
    workspace: WorkspaceArgument,
    folder: Annotated[Path, typer.Argument(help="An Obsidian vault, or any folder of Markdown notes.")],
    into: Annotated[str, typer.Option(help="A folder of the vault to put them in.")] = "",
    dry_run: DryRunOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Copy in the notes of an existing vault, and list what was left out. No note is written over.

    Example: kbfleet vault import research ~/Documents/Notes --into imported
    """
    result = open_fleet(file).vaults.import_folder(workspace, folder, into=into, dry_run=dry_run)
    if json:
        print_json(result)
    else:
        _print_left_out(result.left_out)
        verb = "Would import" if dry_run else "Imported"
        console.print(f"{verb} {counted(len(result.imported), 'note')}; {len(result.left_out):,} left out.")


def _print_left_out(items: "Iterable[LeftOut]") -> None:
    for item in items:
        console.print(f"left out  {safe_line(item.path)}: {item.reason}")
