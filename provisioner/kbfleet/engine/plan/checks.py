"""Everything that would stop an apply."""

import re
from ipaddress import IPv4Interface

from kbfleet.domain.guest_os import IMAGE_HINT, names_another_system
from kbfleet.domain.network import bridge_name
from kbfleet.domain.observed import Node
from kbfleet.domain.paths import vault_path
from kbfleet.domain.privileges import EDIT_STORAGE, ENABLE_FIREWALL, missing_privileges, standing_grants
from kbfleet.engine.plan.actions import AllowImages, BuildTemplate, EnableFirewall
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.draft import Draft
from kbfleet.util.text import suggest

OLDEST_VERSION = (8, 4)  # the first that imports a disk image through the API
RIGHTS_HINT = "`kbfleet token` prints the commands that grant this."


def check(draft: Draft) -> None:
    world = draft.world
    if tuple(map(int, re.findall(r"\d+", world.version)[:2])) < OLDEST_VERSION:
        draft.refuse(f"This is Proxmox VE {world.version}.", "kbfleet needs 8.4 or later.")
    if not world.quorate and draft.steps:
        draft.refuse("The cluster has no quorum, and is read-only.", "Bring most of its nodes back first.")
    _check_rights(draft)
    _check_reach(draft)
    if draft.intent.destroy:
        return
    for name in world.nodes_without_arp_filter():
        draft.refuse(
            f"The datacenter's firewall option `ebtables` is off, so VMs on {name} can forge ARP.",
            "Turn it on: `pvesh set /cluster/firewall/options --ebtables 1`.",
        )
    _check_templates(draft)
    for node in world.nodes.values():
        _check_storage(draft, node)
        _check_network(draft, node)
    for workspace in draft.workspaces():
        if workspace in draft.config.workspaces:
            _check_vault(draft, workspace)
            _check_agents(draft, workspace)
    draft.problems += Capacity(draft).shortages()


def _check_rights(draft: Draft) -> None:
    config, world = draft.config, draft.world
    grants = standing_grants(world.release, config.pool, config.storage.vms, config.storage.images)
    planned = {type(step.action) for step in draft.steps}
    grants += [ENABLE_FIREWALL] if EnableFirewall in planned else []
    grants += [EDIT_STORAGE] if AllowImages in planned else []
    for grant in grants:
        if missing := missing_privileges(world.permissions, grant):
            hint = RIGHTS_HINT
            if grant is EDIT_STORAGE:
                hint = f"Add Import to the content of storage {config.storage.images} yourself instead."
            draft.refuse(f"The token lacks {', '.join(missing)} on {grant.path}.", hint)


def _check_reach(draft: Draft) -> None:
    config, state, intent = draft.config, draft.state, draft.intent
    draft.problems += draft.world.unknown_nodes.values()
    placed = {name: declared.node for name, declared in config.workspaces.items()}
    placed |= {name: record.node for name, record in state.workspaces.items()}
    for node, cause in draft.world.unreachable.items():
        stranded = sorted(name for name, place in placed.items() if place == node and intent.covers(name))
        if not draft.world.nodes or (stranded and (intent.only or intent.destroy)):
            draft.problems.append(cause)
        else:
            left = f" Left as they are: {', '.join(stranded)}." if stranded else ""
            draft.notices.append(f"{cause}{left}")
    for name, record in state.workspaces.items():
        if record.node not in config.nodes:
            draft.refuse(f"Workspace {name} lies on {record.node}.", "Put that node back under `nodes`.")


def _check_templates(draft: Draft) -> None:
    config = draft.config
    for node in [step.action.node for step in draft.steps if isinstance(step.action, BuildTemplate)]:
        _check_cores(draft, "The template's VM", config.defaults.cores, node, "defaults.cores")
        if names_another_system(config.image.url):
            draft.refuse(f"The name of the image {config.image.url} is not that of Debian 13.", IMAGE_HINT)


def _check_agents(draft: Draft, workspace: str) -> None:
    for name in draft.config.workspaces[workspace].agents:
        if draft.intent.covers(key := f"{workspace}/{name}"):
            cores = draft.config.agent(workspace, name).cores
            _check_cores(draft, f"Agent {key}", cores, draft.state.node_of(workspace), "cores")


def _check_cores(draft: Draft, who: str, cores: int, node: str, setting: str) -> None:
    """Proxmox accepts any number, and refuses only when the VM starts."""
    if 0 < (available := draft.world.nodes[node].cores) < cores:
        draft.refuse(
            f"{who} needs {cores} cores, and node {node} has {available}.",
            f"Set `{setting}` to {available} or fewer.",
        )


def _check_storage(draft: Draft, node: Node) -> None:
    storage = draft.config.storage
    for setting, name in (("vms", storage.vms), ("images", storage.images)):
        if name not in node.storages:
            draft.refuse(
                f"Node {node.name} has no active storage {name} that the token can see.",
                f"Check `storage.{setting}`. {suggest(name, node.storages)}",
            )
    if storage.vms in node.storages and "images" not in node.storages[storage.vms].content:
        draft.refuse(f"Storage {storage.vms} does not take VM disks.", "Name another in `storage.vms`.")
    files = node.storages.get(storage.images)
    if files and files.kind not in ("dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"):
        draft.refuse(f"Storage {storage.images} does not hold files.", "Name another in `storage.images`.")


def _check_network(draft: Draft, node: Node) -> None:
    network = draft.config.network
    for address, interface in node.host.addresses.items():
        if interface != bridge_name(draft.config) and IPv4Interface(address).network.overlaps(network.subnet):
            draft.refuse(
                f"{network.subnet} clashes with {address} on {interface} of node {node.name}.",
                "Choose another `network.subnet`.",
            )
    if not network.bridge:
        return
    if network.bridge not in node.bridges:
        draft.refuse(
            f"Node {node.name} has no bridge {network.bridge} that the token may use.",
            suggest(network.bridge, node.bridges),
        )
    elif not draft.state.nodes[node.name].nfs_address:
        draft.refuse(
            f"Node {node.name} has no address in {network.subnet} on {network.bridge}.",
            "Give it one: the VMs mount their vault from it.",
        )


def _check_vault(draft: Draft, workspace: str) -> None:
    declared, record = draft.config.workspaces[workspace], draft.state.workspaces[workspace]
    host, path = draft.world.nodes[record.node].host, vault_path(workspace)
    known = workspace in draft.world.state.workspaces
    if declared.node not in (None, record.node):
        draft.refuse(
            f"Workspace {workspace} lies on {record.node}, and the file says {declared.node}.",
            f"Put it back, then run `kbfleet workspace move {workspace} {declared.node}`.",
        )
    if record.backing not in host.free:
        draft.refuse(
            f"Node {record.node} has no {record.backing} for the vault of {workspace}.",
            "Check `storage.vaults` against `lvs` or `zfs list` there.",
        )
    if not known and (workspace in host.descriptions or workspace in host.mounted):
        owner = host.descriptions.get(workspace, {}).get("fleet")
        draft.refuse(
            f"{path} on {record.node} is in use" + (f" by fleet {owner}." if owner else "."),
            "The node's record of this fleet is missing: put its state.json back."
            if owner == draft.config.name
            else "Give the workspace another name.",
        )
    if workspace in host.occupied:
        draft.refuse(f"{path} on {record.node} holds files that the vault would hide.", "Move them away.")
