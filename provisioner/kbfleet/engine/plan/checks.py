"""Everything that would stop an apply."""

import re
from fnmatch import fnmatchcase
from ipaddress import IPv4Interface

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.config.mcp_servers import MAX_SERVERS, MAX_THROUGH_GATEWAY
from kbfleet.domain.guest_os import IMAGE_HINT, names_another_system
from kbfleet.domain.network import bridge_name
from kbfleet.domain.observed import Node
from kbfleet.domain.paths import state_folder, vault_path
from kbfleet.domain.pools import pool_notices, pool_problem
from kbfleet.domain.privileges import (
    EDIT_STORAGE,
    ENABLE_FIREWALL,
    missing_privileges,
    move_vms,
    standing_grants,
)
from kbfleet.engine.plan.actions import (
    AllowImages,
    BuildTemplate,
    EnableFirewall,
    MoveTemplates,
    MoveWorkspace,
)
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.dead_node import is_given_up
from kbfleet.engine.plan.losses import listed
from kbfleet.engine.plan.relocation import outdated_keys
from kbfleet.engine.plan.requests import Drain, MoveWhole, NodeRequest, Recover, Rejoin
from kbfleet.errors import NO_QUORUM
from kbfleet.util.text import suggest
from kbwire.programs import PROGRAMS

OLDEST_VERSION = (8, 4)  # the first that imports a disk image through the API
RIGHTS_HINT = "`kbfleet token` prints the commands that grant this."


def check(builder: PlanBuilder) -> None:
    observed = builder.observed
    if tuple(map(int, re.findall(r"\d+", observed.version)[:2])) < OLDEST_VERSION:
        builder.refuse(f"This is Proxmox VE {observed.version}.", "kbfleet needs 8.4 or later.")
    if not observed.quorate and (builder.steps or isinstance(builder.request, NodeRequest)):
        builder.problems.append(NO_QUORUM)
    _check_rights(builder)
    _check_reach(builder)
    if builder.request.destroys_vms:
        return
    for name in observed.nodes_without_arp_filter():
        builder.refuse(
            f"The datacenter's firewall option `ebtables` is off, so VMs on {name} can forge ARP, and send "
            "tagged frames from any address past all their rules. One could take another's vault and "
            "gateway access, ignore `egress`, or reach the node and its networks. Apply withdraws their "
            "vaults, and with them the gateway.",
            "Turn it on with `pvesh set /cluster/firewall/options --ebtables 1`, then run `kbfleet apply`.",
        )
    _check_templates(builder)
    for node in observed.nodes.values():
        _check_storage(builder, node)
        _check_network(builder, node)
        if not builder.request.only and (keys := outdated_keys(builder, node.name)):
            builder.notices.append(
                f"Node {node.name} lacks the current key of {listed(keys)}, so it cannot take a workspace "
                "that uses one. Run `kbfleet secret set` again for each."
            )
    for workspace in builder.workspaces():
        if workspace in builder.config.workspaces:
            _check_vault(builder, workspace)
            _check_agents(builder, workspace)
    builder.problems += (
        one for one in Capacity(builder).shortages(observed.nodes) if one not in builder.problems
    )


def _check_rights(builder: PlanBuilder) -> None:
    config, observed = builder.config, builder.observed
    grants = standing_grants(observed.major_version, config.pool, config.storage.vms, config.storage.images)
    grants += [ENABLE_FIREWALL] if builder.planned(EnableFirewall) else []
    grants += [EDIT_STORAGE] if builder.planned(AllowImages) else []
    grants += [move_vms(config.pool)] if _migrates(builder) else []
    for grant in grants:
        if missing := missing_privileges(observed.permissions, grant):
            hint = RIGHTS_HINT
            if grant is EDIT_STORAGE:
                hint = f"Add Import to the content of storage {config.storage.images} yourself instead."
            builder.refuse(f"The token lacks {', '.join(missing)} on {grant.path}.", hint)


def _migrates(builder: PlanBuilder) -> bool:
    moves = [(move.vms, builder.state.node_of(move.workspace)) for move in builder.planned(MoveWorkspace)]
    moves += [(move.vms, move.node) for move in builder.planned(MoveTemplates)]
    return any(vm.node != node and not vm.is_stranded for vms, node in moves for vm in vms)


def _check_reach(builder: PlanBuilder) -> None:
    config, state, request = builder.config, builder.state, builder.request
    builder.problems += builder.observed.unknown_nodes.values()
    placed = {name: declared.node for name, declared in config.workspaces.items()}
    placed |= {name: record.node for name, record in state.workspaces.items()}
    for node, cause in builder.observed.unreachable.items():
        if isinstance(request, Recover | Rejoin) and node == request.node:
            continue
        names = [name for name, place in placed.items() if place == node and not is_given_up(builder, name)]
        if not builder.is_fenced(node):
            names += [name for name, record in state.workspaces.items() if record.leaving == node]
        stranded = sorted(set(filter(request.covers, names)))
        is_needed = request.node == node if isinstance(request, NodeRequest) else request.only
        if not builder.observed.nodes or (stranded and (is_needed or request.destroys_vms)):
            builder.problems.append(cause)
            if isinstance(request, MoveWhole | Drain) and not builder.is_fenced(node):
                builder.refuse(
                    f"Nothing can be moved off {node}.", "If it is dead, see `kbfleet node recover`."
                )
        else:
            left = f" Left as they are: {', '.join(stranded)}." if stranded else ""
            builder.notices.append(f"{cause}{left}")
    for node in sorted(builder.observed.nodes.keys() - builder.open_nodes() if not request.only else ()):
        builder.notices.append(f"Node {node} is drained until `kbfleet node rejoin {node}`.")
    for name, record in state.workspaces.items():
        if record.node not in config.nodes:
            builder.refuse(
                f"Workspace {name} is hosted on {record.node}, which is missing from `nodes`.",
                "Add it back. If it is dead, see `kbfleet node recover`.",
            )


def _check_templates(builder: PlanBuilder) -> None:
    config = builder.config
    for build in builder.planned(BuildTemplate):
        _check_cores(builder, "The template's VM", config.defaults.cores, build.node, "defaults.cores")
        if names_another_system(config.image.url):
            builder.refuse(f"The name of the image {config.image.url} is not that of Debian 13.", IMAGE_HINT)


def _check_agents(builder: PlanBuilder, workspace: str) -> None:
    for name in builder.config.workspaces[workspace].agents:
        if builder.request.covers(key := AgentKey.of(workspace, name)):
            cores = builder.config.agent(workspace, name).cores
            _check_cores(builder, f"Agent {key}", cores, builder.state.node_of(workspace), "cores")
            _check_model(builder, key)
            _check_servers(builder, key)


def _check_model(builder: PlanBuilder, key: AgentKey) -> None:
    agent = builder.config.agent(key.workspace, key.name)
    if (name := agent.installed_program) and PROGRAMS[name].needs_model and not agent.model:
        builder.refuse(
            f"{key} runs {name}, which has no model of its own choice.", "Set the agent's `model`."
        )
    if not (context := agent.context_tokens):
        return
    if name and context < (least := PROGRAMS[name].least_context):
        builder.refuse(
            f"{key} runs {name}, which needs a context of {least:,} tokens, and its model has {context:,}.",
            "Serve the model with more, and raise `context_tokens`, or choose another `program`.",
        )
    if (agent.output_tokens or 0) >= context:
        builder.refuse(
            f"The `output_tokens` of {key} leave no room for a prompt in a context of {context:,}.",
            "Set them well below `context_tokens`, or leave them out.",
        )


def _check_servers(builder: PlanBuilder, key: AgentKey) -> None:
    config, agent = builder.config, builder.config.agent(key.workspace, key.name)
    servers, program = agent.servers, agent.installed_program
    for name in servers:
        if program and name in PROGRAMS[program].reserved_servers:
            builder.refuse(
                f"{key} runs {program}, which keeps the name {name} for itself.",
                "Rename that server in `mcp_servers`.",
            )
    remote = {name: (server.service, server.path) for name, server in servers.items() if server.service}
    if len(servers) > MAX_SERVERS or len(remote) > MAX_THROUGH_GATEWAY:
        builder.refuse(
            f"{key} has too many `mcp_servers`.",
            f"Keep at most {MAX_SERVERS}, and at most {MAX_THROUGH_GATEWAY} with a `service`.",
        )
    for name, (service, path) in remote.items():
        where, upstream = f"`mcp_servers.{name}` of {key}", config.upstream(service)
        if service not in config.workspaces[key.workspace].services:
            builder.refuse(
                f"{where} names {service}, which is not among the `services` of {key.workspace}.",
                f"Add it there, or take the server away with `{name}: none`.",
            )
        elif upstream.api:
            builder.refuse(
                f"{where} names {service}, which is a model's API.",
                "Give the server a service of its own, with no `api`.",
            )
        elif not any(fnmatchcase(path, pattern) for pattern in upstream.paths):
            builder.refuse(
                f"{where} needs {path}, and {service} opens only {', '.join(upstream.paths)}.",
                f"Add it to `services.{service}.paths`, or correct the server's `path`.",
            )


def _check_cores(builder: PlanBuilder, who: str, cores: int, node: str, setting: str) -> None:
    """Proxmox accepts any number, and refuses only when the VM starts."""
    if 0 < (available := builder.observed.nodes[node].cores) < cores:
        builder.refuse(
            f"{who} needs {cores} cores, and node {node} has {available}.",
            f"Set `{setting}` to {available} or fewer.",
        )


def _check_storage(builder: PlanBuilder, node: Node) -> None:
    storage = builder.config.storage
    for setting, name in (("vms", storage.vms), ("images", storage.images)):
        if name not in node.storages:
            builder.refuse(
                f"Node {node.name} has no active storage {name} that the token can see.",
                f"Check `storage.{setting}`. {suggest(name, node.storages)}",
            )
    if storage.vms in node.storages and "images" not in node.storages[storage.vms].content:
        builder.refuse(f"Storage {storage.vms} does not take VM disks.", "Name another in `storage.vms`.")
    files = node.storages.get(storage.images)
    if files and files.kind not in ("dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"):
        builder.refuse(f"Storage {storage.images} does not hold files.", "Name another in `storage.images`.")


def _check_network(builder: PlanBuilder, node: Node) -> None:
    network, own_bridge = builder.config.network, bridge_name(builder.config)
    if not node.facts.checks_sources:
        builder.refuse(
            f"Node {node.name} has `net.ipv4.conf.all.rp_filter = 0`, which lets a VM's firewall bridge take "
            "packets from any address, and answer in the place of the gateway.",
            "Set it to 2, as Proxmox does: find it with `grep -r rp_filter /etc/sysctl.conf /etc/sysctl.d`, "
            "then run `sysctl --system`.",
        )
    for address, interface in node.facts.addresses.items():
        if interface != own_bridge and IPv4Interface(address).network.overlaps(network.subnet):
            builder.refuse(
                f"{network.subnet} clashes with {address} on {interface} of node {node.name}.",
                "Choose another `network.subnet`.",
            )
    if not network.bridge:
        return
    if network.bridge not in node.bridges:
        builder.refuse(
            f"Node {node.name} has no bridge {network.bridge} that the token may use.",
            suggest(network.bridge, node.bridges),
        )
    elif not builder.state.nodes[node.name].nfs_address:
        builder.refuse(
            f"Node {node.name} has no address in {network.subnet} on {network.bridge}.",
            "Give it one: the VMs mount their vault from it.",
        )


def _check_vault(builder: PlanBuilder, workspace: str) -> None:
    declared, record = builder.config.workspaces[workspace], builder.state.workspaces[workspace]
    facts, path = builder.facts_of(workspace), vault_path(workspace)
    known = workspace in builder.observed.state.workspaces
    command = f"kbfleet workspace move {workspace} {declared.node}"
    if declared.node != record.node and declared.node in record.left:
        builder.notices.append(f"{workspace} had to leave {declared.node}. `{command}` takes it back.")
    elif declared.node not in (None, record.node) and not isinstance(builder.request, MoveWhole):
        consent = "" if parse_backing(record.backing).is_shared else " --allow destroy"
        builder.refuse(
            f"Workspace {workspace} is hosted on {record.node}, and the file says {declared.node}.",
            f"Put it back, then run `{command}{consent}`.",
        )
    if pool := facts.pools.get(record.backing):
        if pool.problem:
            builder.problems += {pool_problem(record.node, record.backing, pool)} - {*builder.problems}
        builder.notices += [one for one in pool_notices(record.backing, pool) if one not in builder.notices]
    elif record.backing not in facts.free:
        builder.refuse(
            f"Node {record.node} has no {record.backing} for the vault of {workspace}.",
            "Check `storage.vaults` against `lvs` or `zfs list` there.",
        )
    if not known and (workspace in facts.descriptions or workspace in facts.mounted):
        owner = facts.descriptions.get(workspace, {}).get("fleet")
        builder.refuse(
            f"{path} on {record.node} is in use" + (f" by fleet {owner}." if owner else "."),
            f"Its record is missing: put {state_folder(owner)} back from a backup of /etc/pve."
            if owner == builder.config.name
            else "Give the workspace another name.",
        )
    if workspace in facts.stalled:
        builder.refuse(f"The vault of {workspace} is stalled: Ceph does not answer it.", "See `ceph -s`.")
    if workspace in facts.occupied:
        builder.refuse(f"{path} on {record.node} holds files that the vault would hide.", "Move them away.")
