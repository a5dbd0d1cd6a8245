"""The `vault` commands that move whole vaults: backups and imports."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, confirm, open_fleet
from kbfleet.cli.output import (
    discard,
    error_console,
    print_listing,
    print_result,
)
from kbfleet.cli.vault.options import DryRunOption, WorkspaceArgument
from kbfleet.errors import KbfleetError, UsageError
from kbvault.text.formatting import counted
from kbvault.text.terminal import safe_line

if TYPE_CHECKING:
    from kbfleet.vaults import LeftOut, Vaults


def backup(
    workspace: WorkspaceArgument,
    target: Annotated[
        str,
        typer.Argument(
            metavar="[FILE]", help="A new file, a folder for WORKSPACE-TIME.tar, or - for standard output."
        ),
    ] = ".",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    gzip: Annotated[
        bool, typer.Option("--gzip", help="Compress it, as a name that ends in .gz or .tgz does.")
    ] = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Copy a vault's notes and history into one tar file, checked byte for byte.

    Example: kbfleet vault backup research research.tar
    """
    vaults = open_fleet(file).vaults
    is_piped = _is_standard_output(target)
    if is_piped and (json or sys.stdout.isatty()):
        raise UsageError(
            "Standard output cannot take the backup while it is a terminal, or with --json.",
            "Pipe it to a program, or name a file.",
        )
    try:
        if is_piped:
            notes = counted(vaults.stream_backup(workspace, sys.stdout.buffer, gzip=gzip).notes, "note")
            error_console.print(f"Wrote and checked {notes}, with their history.")
            return
        result = vaults.backup(workspace, _file_for(workspace, target, gzip), overwrite=overwrite, gzip=gzip)
    except BrokenPipeError:
        if is_piped:
            discard(sys.stdout)
        raise KbfleetError(
            "The pipe was closed before the backup's end, so its reader has no whole copy.",
            "See why that program stopped, then run the command again.",
        ) from None
    notes = counted(result.notes, "note")
    print_result(json, result, f"Wrote and checked {result.file}: {notes}, with their history.")


def _is_standard_output(target: str) -> bool:
    """Check for `-` and its other spellings, where the closing message would end up in the backup."""
    try:
        return target == "-" or os.path.samestat(os.stat(target), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False


def _file_for(workspace: str, target: str, gzip: bool) -> Path:
    path = Path(target)
    if target and path.is_dir():
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return path / f"{workspace}-{now}.{'tar.gz' if gzip else 'tar'}"
    if os.path.basename(target) in ("", "."):
        raise UsageError(f"There is no folder {target}.", "Make it first, or name a file.")
    return path


def backups(workspace: WorkspaceArgument, file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """List a vault's daily backups, newest first. `vault restore --from-backup` loads one.

    Example: kbfleet vault backups research
    """
    from kbfleet.vaults.times import shown

    found = open_fleet(file).vaults.backups(workspace)
    rows = [(one.name, shown(one.time), decimal(one.size), one.origin, one.path) for one in found]
    none = f"No storage that is online on its node has a backup of {workspace}."
    print_listing(json, {"backups": found}, ("Backup", "Time", "Size", "Of", "File on the node"), rows, none)


def restore_backup(
    vaults: "Vaults", workspace: str, source: Path | str, replace: bool, yes: bool, json: bool
) -> None:
    """Load a file, or the daily backup of that name. With an empty name, the latest."""
    if replace:
        what = source or "its latest backup"
        confirm(f"Lose the present notes and history of {workspace}, and load {what}?", yes)
    if isinstance(source, Path):
        result = vaults.restore_backup(workspace, source, replace=replace)
    else:
        result = vaults.restore_stored_backup(workspace, source, replace=replace)
    said = f"Restored and checked {counted(result.notes, 'note')}, with their history, from {result.file}."
    if result.held_tasks:
        said += f"\nIt has {counted(result.held_tasks, 'held task')}, which may have run since the backup."
        said += f" To run them: kbfleet task release {workspace}"
    print_result(json, result, _left_out_lines(result.left_out) + said)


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
    verb = "Would import" if dry_run else "Imported"
    said = f"{verb} {counted(len(result.imported), 'note')}; {len(result.left_out):,} left out."
    print_result(json, result, _left_out_lines(result.left_out) + said)


def _left_out_lines(items: "Iterable[LeftOut]") -> str:
    return "".join(f"left out  {safe_line(item.path)}: {item.reason}\n" for item in items)
