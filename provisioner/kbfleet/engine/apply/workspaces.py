"""Carries out the steps of a workspace's vault."""

from collections.abc import Collection
from datetime import UTC, datetime

from kbfleet.config.backings import parse_backing
from kbfleet.domain.paths import ARCHIVE, history_path
from kbfleet.domain.service_files import no_service_files
from kbfleet.domain.state import Archive
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.util.digests import digest_of
from kbwire.services import key_file_name


def mount_vault(context: ApplyContext, workspace: str, size: int, state_size: int) -> None:
    record = context.state.workspaces[workspace]
    if not record.size and workspace not in context.state.moves:
        _drop_inherited_keys(context, workspace)
    with context.setups:
        context.machine_of(workspace).mount_vault(workspace, record, size, state_size)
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
    record = context.state.workspaces[workspace]
    if workspace not in context.observed.state.workspaces:  # else an earlier try has moved its own there
        _drop_inherited_keys(context, workspace)
    _unmount(context, workspace, history_path(workspace))
    _hand_over_keys(context, record.moving_from, workspace)
    with context.store.change():
        record.moving_from = ""


def _unmount(context: ApplyContext, workspace: str, keep_history_as: str) -> None:
    record, machine = context.state.workspaces[workspace], context.machine_of(workspace)
    name = record.moving_from or workspace
    machine.export(name, "", ())
    if parse_backing(record.backing).is_shared:
        machine.take_down(name)  # its history stays in its images
    else:
        machine.unmount_vault(name, keep_history_as)


def _hand_over_keys(context: ApplyContext, workspace: str, heir: str) -> None:
    """With no heir its keys are deleted, so that a later workspace of that name inherits none."""
    services = set()
    for node in map(context.machines.node, context.observed.nodes):
        # Listed anew, since `secret set` takes no lock.
        for service in _services_of(node.facts(()).keys, workspace):
            services.add(service)
            node.move_key(key_file_name(service, workspace), key_file_name(service, heir) if heir else "")
    if services and (silent := ", ".join(context.observed.unreachable)):
        context.warnings.append(
            f"The keys of {workspace} stay under that name on {silent}, which did not answer. Later, see "
            "`kbfleet secret list`, and remove or set them again."
        )


def _drop_inherited_keys(context: ApplyContext, workspace: str) -> None:
    """A key is only set for a workspace that exists, so one that waits for a new name is another's."""
    for name, node in context.observed.nodes.items():
        for service in _services_of(node.facts.keys, workspace):
            context.machines.node(name).move_key(key_file_name(service, workspace), "")
            context.warnings.append(
                f"{name} had a key of {service} from before this {workspace}, and it was deleted. "
                f"To give it one, run `kbfleet secret set {service} --workspace {workspace}`."
            )


def _services_of(keys: Collection[str], workspace: str) -> list[str]:
    return sorted(name.partition("@")[0] for name in keys if name.partition("@")[2] == workspace)


def retire_vault(context: ApplyContext, workspace: str, *, delete: bool) -> None:
    _unmount(context, workspace, f"{ARCHIVE}/{context.state.workspaces[workspace].volume}")
    loses_keys = delete or workspace not in context.config.workspaces
    archive = record_as_archive(context, workspace, loses_keys=loses_keys)
    if delete:
        delete_archive(context, archive)


def record_as_archive(context: ApplyContext, workspace: str, *, loses_keys: bool) -> Archive:
    record = context.state.workspaces[workspace]
    if loses_keys:
        _hand_over_keys(context, record.moving_from or workspace, "")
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
    if loses_keys:
        _hand_over_keys(context, workspace, "")  # one that was set while the state still had the name
    return archive


def put_away(context: ApplyContext, archive: Archive) -> None:
    """Do on a node that has come back what a removal could not do there."""
    machine, name = context.machines.node(archive.node), archive.workspace
    machine.export(name, "", ())
    machine.set_up_services(no_service_files(name))
    for service in _services_of(machine.facts(()).keys, name):
        machine.move_key(key_file_name(service, name), "")
    machine.unmount_vault(name, f"{ARCHIVE}/{archive.volume}")


def _staying(context: ApplyContext, archive: Archive) -> set[str] | None:
    """Name the other vaults, unless this name lives on: lost vaults' backups are then its heir's."""
    state = context.session.read().state
    if archive.workspace in state.workspaces:
        return None
    volumes = {one.volume for one in state.workspaces.values()} | {one.volume for one in state.archives}
    return volumes - {archive.volume}


def _erase_backups_elsewhere(context: ApplyContext, archive: Archive) -> None:
    """A vault on RBD may have left backups on the own storage of any node that has held it."""
    for node in sorted(context.observed.nodes.keys() - {archive.node}):
        context.warnings += context.machines.node(node).erase_backups(archive.workspace, archive.volume, None)
    if silent := ", ".join(context.observed.unreachable):
        context.warnings.append(
            f"If {archive.workspace} was ever on {silent}, which did not answer, delete its backups there: "
            f"kbfleet-backups/{context.config.name}/{archive.volume}.* on the node's own storages."
        )


def delete_archive(context: ApplyContext, archive: Archive) -> None:
    machine = context.machines.node(archive.node)
    machine.delete_volume(archive.backing, archive.volume)
    if parse_backing(archive.backing).is_shared:
        _erase_backups_elsewhere(context, archive)
    context.warnings += machine.erase_backups(archive.workspace, archive.volume, _staying(context, archive))
    with context.store.change() as state:
        state.archives.remove(archive)
