"""kbfleet vault: history, quarantine, people's copies, reports and backups."""

import typer

from kbfleet.cli import vault_history, vault_people, vault_quarantine, vault_transfer

app = typer.Typer(help="Look into a vault, undo changes, sync it and back it up.", no_args_is_help=True)

for command in (
    vault_history.log,
    vault_history.diff,
    vault_history.restore,
    vault_history.revert,
    vault_history.purge,
    vault_history.prune,
    vault_quarantine.quarantine,
    vault_people.sync,
    vault_people.report,
    vault_transfer.backup,
):
    app.command()(command)
app.command("import")(vault_transfer.import_folder)
