"""Carries out the steps of a workspace's vault."""

from datetime import UTC, datetime
from itertools import product

from kbfleet.domain.paths import ARCHIVE, history_path
from kbfleet.domain.state import Archive
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.util.digests import digest_of
from kbvault.api.services import key_file_name


def mount_vault(context: ApplyContext, workspace: str, size: int) -> None:
    record = context.state.workspaces[workspace]
    with context.setups:
        context.machine_of(workspace).mount_vault(workspace, record, size)
    if record.size:
        context.exports.write(workspace)  # the server remembers having refused it while it was away
    with context.store.change():
        record.size = size


def set_up_keeper(context: ApplyContext, workspace: str, description: str) -> None:
    with context.setups:
        context.machine_of(workspace).set_up_keeper(workspace, description)
    with context.store.change() as state:
        state.workspaces[workspace].keeper = digest_of(description)


def rename_vault(context: ApplyContext, workspace: str) -> None:
    """Unexport and unmount the vault at its old path, and move its history. Another step mounts it anew."""
    record, machine = context.state.workspaces[workspace], context.machine_of(workspace)
    machine.export(record.moving_from, "", ())
    machine.unmount_vault(record.moving_from, history_path(workspace))
    _hand_over_keys(context, record.moving_from, workspace)
    with context.store.change():
        record.moving_from = ""


def _hand_over_keys(context: ApplyContext, workspace: str, heir: str) -> None:
    """With no heir its keys are deleted, so that a later workspace of that name inherits none."""
    names = {name for node in context.observed.nodes.values() for name in node.facts.keys}
    services = sorted(name.partition("@")[0] for name in names if name.partition("@")[2] == workspace)
    for service, node in product(services, context.observed.nodes):
        new_name = key_file_name(service, heir) if heir else ""
        context.machines.node(node).move_key(key_file_name(service, workspace), new_name)
    if services and (silent := ", ".join(context.observed.unreachable)):
        context.warnings.append(
            f"The keys of {workspace} stay under that name on {silent}, which did not answer. Later, see "
            "`kbfleet secret list`, and remove or set them again."
        )


def retire_vault(context: ApplyContext, workspace: str, *, delete: bool) -> None:
    record, machine = context.state.workspaces[workspace], context.machine_of(workspace)
    name = record.moving_from or workspace
    machine.export(name, "", ())
    machine.unmount_vault(name, f"{ARCHIVE}/{record.volume}")
    if workspace not in context.config.workspaces:
        _hand_over_keys(context, name, "")
    archive = Archive(
        workspace=workspace,
        node=record.node,
        backing=record.backing,
        volume=record.volume,
        archived=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    with context.store.change() as state:
        del state.workspaces[workspace]
        state.archives.append(archive)
    if delete:
        delete_archive(context, archive)


def delete_archive(context: ApplyContext, archive: Archive) -> None:
    context.machines.node(archive.node).delete_volume(archive.backing, archive.volume)
    with context.store.change() as state:
        state.archives.remove(archive)
    with context.store.change():
        pass  # so that the state's previous copy does not name it either
