"""The `vault` commands that read the history, or undo with it."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, YesOption, confirm, open_fleet
from kbfleet.cli.output import console, print_json, print_listing, print_result
from kbfleet.cli.vault.options import TIME_HELP, DryRunOption, PathArgument, WorkspaceArgument
from kbfleet.cli.vault.transfer import restore_backup
from kbfleet.errors import UsageError
from kbvault.text.formatting import counted
from kbvault.text.terminal import safe_line

if TYPE_CHECKING:
    from kbwire.keeper.messages import UndoResult

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "#": "yellow"}
_POINT_HELP = f"{TIME_HELP}, a version's id, or ID^ for the one before it"


def log(
    workspace: WorkspaceArgument,
    path: PathArgument = "",
    agent: Annotated[str, typer.Option(help="Only this agent's changes, or person:NAME's.")] = "",
    since: Annotated[str | None, typer.Option(help=f"Only since: {TIME_HELP}.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many versions; 0 for all.")] = 50,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """List changes, newest first, each with its author: proven, claimed or unknown.

    Example: kbfleet vault log research projects/api.md
    """
    from kbfleet.vaults.times import shown

    versions = open_fleet(file).vaults.log(workspace, path, author=agent, since=since, limit=limit or None)
    columns = ("Version", "Time", "Author", "Evidence", "Change", "Note")
    rows = [
        (one.id[:10], shown(one.time), one.author or "-", one.evidence, change.kind, change.path)
        for one in versions
        for change in one.changes
    ]
    print_listing(json, {"versions": versions}, columns, rows, "No change is on record there.")


def diff(
    workspace: WorkspaceArgument,
    path: PathArgument = "",
    since: Annotated[
        str | None, typer.Option(help=f"From: {_POINT_HELP}. By default, one change back.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="To, written the same way. By default, now.")] = None,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Show what changed in a note or in the whole vault.

    Example: kbfleet vault diff research --since 2h
    """
    text = open_fleet(file).vaults.diff(workspace, path, since=since, until=until)
    if json:
        print_json({"diff": text})
    else:
        _print_diff(text)


def _print_diff(text: str) -> None:
    in_colour = bool(console.color_system) and not console.no_color
    for line in text.replace("\r\n", "\n").split("\n")[:-1]:
        typer.secho(safe_line(line), fg=_DIFF_STYLES.get(line[:1]), color=in_colour)


def restore(
    workspace: WorkspaceArgument,
    path: PathArgument = "",
    at: Annotated[str | None, typer.Option(help=f"Go back to: {_POINT_HELP}.")] = None,
    deleted: Annotated[
        bool,
        typer.Option("--deleted", help="Bring back what the latest deletion removed; change nothing else."),
    ] = False,
    since: Annotated[
        str | None, typer.Option(help="With --deleted: all that was deleted since then.")
    ] = None,
    backup: Annotated[
        Path | None,
        typer.Option("--from", help="Load a file made by `vault backup`, or - for standard input."),
    ] = None,
    from_backup: Annotated[
        bool,
        typer.Option(
            "--from-backup", help="Load the latest daily backup, or the one named in place of PATH."
        ),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="With a backup: lose the vault's present notes and history.")
    ] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Bring back a note or the whole vault: from a point in time, from deletion, or from a backup.

    Example: kbfleet vault restore research --deleted
    """
    if sum((at is not None, deleted, backup is not None, from_backup)) != 1:
        raise UsageError(
            "Say what to restore.", "Give one of --at TIME, --deleted, --from FILE and --from-backup."
        )
    whole = backup is not None or from_backup
    if (since and not deleted) or (replace and not whole) or (whole and dry_run) or (backup and path):
        raise UsageError("--since goes with --deleted. A backup is loaded whole, and takes only --replace.")
    vaults = open_fleet(file).vaults
    if whole:
        restore_backup(vaults, workspace, backup or path, replace, yes, json)
    elif at is not None:
        _show(vaults.restore(workspace, path, at=at, dry_run=dry_run), dry_run, json)
    else:
        _show(vaults.restore_deleted(workspace, path, since=since, dry_run=dry_run), dry_run, json)


def revert(
    workspace: WorkspaceArgument,
    agent: Annotated[str, typer.Option(help="Whose changes to undo.")],
    since: Annotated[str, typer.Option(help=f"From when: {TIME_HELP}.")],
    include_unknown: Annotated[
        bool, typer.Option("--include-unknown", help="Also undo the changes that have no known author.")
    ] = False,
    dry_run: DryRunOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Undo one agent's changes and keep the others'.

    Status 1 means that some may remain: in notes in conflict, or among the changes with no author.

    Example: kbfleet vault revert research --agent scout --since 2h --include-unknown
    """
    vaults = open_fleet(file).vaults
    outcome = vaults.revert(
        workspace, agent=agent, since=since, include_unknown=include_unknown, dry_run=dry_run
    )
    _show(outcome, dry_run, json)


def purge(
    workspace: WorkspaceArgument,
    path: Annotated[str, typer.Argument(help="A note or a folder, to erase with all its versions.")] = "",
    text: Annotated[
        bool, typer.Option("--text", help="Erase a text instead, read from a prompt or standard input.")
    ] = False,
    yes: YesOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Erase a leaked secret from the notes, the trash, the history and the quarantine, for good.

    Example: kbfleet vault purge research --text --yes < secret.txt
    """
    if text == bool(path):
        raise UsageError("Say what to purge.", "Give either a path or --text.")
    vaults = open_fleet(file).vaults
    confirm(f"Erase {path or 'a text'} from every version of {workspace}, for good?", yes)
    result = vaults.purge(workspace, text=_read_secret() if text else "", path=path)
    said = (
        f"Purged from {counted(result.notes, 'note')}, {counted(result.versions, 'version')} "
        f"and {counted(result.quarantined, 'quarantined item')}.\n"
        "Agents, people and backups may have copies: revoke the secret too."
    )
    print_result(json, result, said)


def prune(
    workspace: WorkspaceArgument,
    before: Annotated[str, typer.Option(help=f"Forget what is older than: {TIME_HELP}.")],
    yes: YesOption = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Make room in the history by forgetting old versions. The notes do not change.

    Example: kbfleet vault prune research --before 30d
    """
    from kbfleet.vaults.times import shown, to_epoch

    cut_off = to_epoch(before)
    vaults = open_fleet(file).vaults
    versions = f"the versions of {workspace} from before {shown(cut_off)}"
    confirm(f"Forget, for good, {versions}?", yes)
    size = vaults.prune(workspace, before=datetime.fromtimestamp(cut_off, UTC))
    said = f"Forgot {versions}. The history now takes {size / 2**20:.1f} MiB."
    print_result(json, {"before": cut_off, "size": size}, said)


def _read_secret() -> str:
    """Never from an argument, which would leave one more copy in the shell's history."""
    if sys.stdin.isatty():
        return str(typer.prompt("Text to erase", hide_input=True, err=True)).strip()
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UsageError(
            "The text on standard input is not UTF-8.", "Save it as UTF-8, or type it."
        ) from None


def _show(outcome: "UndoResult", dry_run: bool, json: bool) -> None:
    if json:
        print_json(outcome)
    else:
        _print_diff(outcome.diff)
        unattributed = set(outcome.unattributed)
        for label, paths in (("restore", outcome.written), ("remove", outcome.removed)):
            for path in paths:
                mark = " (with changes that have no known author)" if path in unattributed else ""
                console.print(f"{label:<9}{safe_line(path)}{mark}")
        for conflict in outcome.conflicts:
            console.print(f"conflict {safe_line(conflict.path)}: {conflict.reason}", style="yellow")
        console.print(
            f"{counted(len(outcome.written), 'note')} restored, {len(outcome.removed):,} removed, "
            f"{len(outcome.conflicts):,} in conflict{' (dry run: nothing was changed)' if dry_run else ''}."
        )
        if version := outcome.saved_as[:10]:
            console.print(
                f"The history is full, but it kept the text that this replaced as version {version}. "
                f"`vault restore` with a note's path and --at {version} brings it back."
            )
        if outcome.unknown_kept:
            console.print(
                f"Not complete: kept {counted(outcome.unknown_kept, 'change')} with no author, such as "
                "a shell's `>>` or `rm`. --include-unknown undoes those too; try it with --dry-run first.",
                style="yellow",
            )
    if not outcome.complete:
        raise typer.Exit(1)
