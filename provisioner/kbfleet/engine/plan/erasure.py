"""Steps that delete archived vaults, and what an erasure must say."""

from collections.abc import Collection

from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.requests import PurgeArchives


def plan_archive_deletions(builder: PlanBuilder, names: Collection[str]) -> None:
    """`names` are those of workspaces or of volumes."""
    for archive in builder.state.archives:
        if (archive.workspace in names or archive.volume in names) and archive.node in builder.observed.nodes:
            details = (f"delete the archived notes, history and daily backups of {archive.workspace}",)
            key, action = StepKind.ARCHIVE.of(archive.volume), actions.DeleteArchive(archive)
            builder.add(key, "remove", details, action, destroys=True)


def plan_erasure(builder: PlanBuilder) -> None:
    name = builder.request.only
    nodes = {archive.node for archive in builder.state.archives if archive.workspace == name}
    if isinstance(builder.request, PurgeArchives) and not nodes:
        builder.refuse(
            f"{name} has no archive.", f"`kbfleet workspace remove {name} --delete-vault` erases it."
        )
    for node in sorted(nodes - builder.observed.nodes.keys()):
        if node in builder.config.nodes:
            builder.refuse(
                f"An archive of {name} is on {node}, which does not answer.", "Try again once it does."
            )
        else:
            builder.notices.append(
                f"An archive of {name} stays on the disks of {node}, which has left the fleet."
            )
    plan_archive_deletions(builder, [name])
    builder.notices.append(
        f"This deletes the daily backups of {name} from Proxmox's storages. It cannot erase the backups in "
        "restic or made by hand, those of its VMs, people's copies of its notes, or the name in the nodes' "
        "logs and Proxmox's own records. Freed disk space is not overwritten."
    )
