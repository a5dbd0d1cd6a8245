"""Carries out the steps of a workspace's vault."""

from datetime import UTC, datetime

from kbfleet.domain.paths import ARCHIVE, history_path
from kbfleet.domain.state import Archive
from kbfleet.engine.apply.context import Run
from kbfleet.util.digests import digest_of


def mount_vault(run: Run, workspace: str, size: int) -> None:
    record = run.state.workspaces[workspace]
    with run.setups:
        run.host_of(workspace).mount_vault(workspace, record, size)
    if record.size:
        run.write_export(workspace)  # the server remembers having refused it while it was away
    with run.store.change():
        record.size = size


def set_up_keeper(run: Run, workspace: str, description: str) -> None:
    with run.setups:
        run.host_of(workspace).set_up_keeper(workspace, description)
    with run.store.change() as state:
        state.workspaces[workspace].keeper = digest_of(description)


def rename_vault(run: Run, workspace: str) -> None:
    """Leaves the old place. Mounting at the new one is a step like any other."""
    record, host = run.state.workspaces[workspace], run.host_of(workspace)
    host.export(record.moving_from, "", ())
    host.unmount_vault(record.moving_from, history_path(workspace))
    with run.store.change():
        record.moving_from = ""


def retire_vault(run: Run, workspace: str, *, delete: bool) -> None:
    record, host = run.state.workspaces[workspace], run.host_of(workspace)
    name = record.moving_from or workspace
    host.export(name, "", ())
    host.unmount_vault(name, f"{ARCHIVE}/{record.volume}")
    archive = Archive(
        workspace=workspace,
        node=record.node,
        backing=record.backing,
        volume=record.volume,
        archived=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    with run.store.change() as state:
        del state.workspaces[workspace]
        state.archives.append(archive)
    if delete:
        delete_archive(run, archive)


def delete_archive(run: Run, archive: Archive) -> None:
    run.machines.host(archive.node).delete_volume(archive.backing, archive.volume)
    with run.store.change() as state:
        state.archives.remove(archive)
