"""Steps for a workspace's volume, keeper and export."""

import json
from collections.abc import Collection
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.config.values import format_size
from kbfleet.domain.exports import clients_in, exports_text, keeper_description, state_size
from kbfleet.domain.observed import NodeFacts
from kbfleet.domain.paths import vault_path
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import StepKind
from kbfleet.util.digests import digest_of

_SECURITY_OPTIONS = ("rw", "all_squash", "anonuid=", "anongid=", "mountpoint")


def plan_export(builder: PlanBuilder, workspace: str) -> None:
    """Plan a workspace's export. An address stays only while a VM of ours holds it behind the firewall.

    One that may still send tagged frames keeps its vault while that is repaired, and is probed afterwards.
    """
    record = builder.state.workspaces[workspace]
    facts = builder.facts_of(workspace)
    if builder.observed.lets_vms_spoof(record.node):
        for name in sorted({workspace, record.moving_from} & {*facts.export_files, *facts.exported}):
            details = ("withdraw it from all its VMs, which can forge their addresses",)
            action = actions.WithdrawExport(record.node, name)
            builder.add(StepKind.EXPORT.of(name), "change", details, action)
        return
    written = facts.export_files.get(workspace, "")
    listed = clients_in(written)
    kept = {
        name
        for name, agent in record.agents.items()
        if agent.address in listed
        and (vm := builder.vm_of(AgentKey.of(workspace, name)))
        and vm.filters_address(agent.address)
        and not vm.quarantined
    }
    builder.admitted |= {AgentKey.of(workspace, name) for name in kept}
    wanted = exports_text(builder.config.name, workspace, record, kept)
    if written != wanted or not _is_in_force(facts, workspace, wanted):
        unexpected_clients = sorted({*listed, *facts.exported.get(workspace, ())} - clients_in(wanted).keys())
        detail = f"withdraw {', '.join(unexpected_clients)}" if unexpected_clients else "undo changes"
        builder.add(StepKind.EXPORT.of(workspace), "change", [detail], actions.WriteExport(workspace))


def _is_in_force(facts: NodeFacts, workspace: str, text: str) -> bool:
    wanted, live = clients_in(text), facts.exported.get(workspace, {})
    return not facts.nfs_running or (
        wanted.keys() == live.keys()
        and all(
            option in live[client].split(",")
            for client, options in wanted.items()
            for option in options
            if option.startswith(_SECURITY_OPTIONS)
        )
    )


def plan_vault(builder: PlanBuilder, workspace: str) -> None:
    declared, record = builder.config.workspaces[workspace], builder.state.workspaces[workspace]
    facts, size = builder.facts_of(workspace), max(declared.vault_size, record.size)
    is_shared = parse_backing(record.backing).is_shared
    room = state_size(declared, record.size) if is_shared else 0
    if record.moving_from:
        details = (f"from {record.moving_from}, with its vault, history and VMs",)
        # Once the rename is done, nothing would tell which files of the services had the old name.
        # On RBD they leave with the vault.
        first = () if is_shared else (StepKind.SERVICES.of(workspace),)
        builder.add(StepKind.RENAME.of(workspace), "change", details, actions.RenameVault(workspace), first)
    if declared.vault_size < record.size:
        builder.notices.append(
            f"The vault of {workspace} stays at {format_size(record.size)}: it cannot shrink."
        )
    if not record.size:
        detail = f"{format_size(size)} ({record.backing}) at {vault_path(workspace)} on {record.node}"
    elif size > record.size:
        detail = f"grow {format_size(record.size)} → {format_size(size)}"
    elif workspace not in facts.mounted:
        detail = f"mount at {vault_path(workspace)}"
    elif room > facts.rbd_vaults.get(workspace, 0):
        detail = "make room for its history, quarantine and tasks"
    else:
        return
    action = actions.MountVault(workspace, size, room)
    needs = [StepKind.RENAME.of(workspace), StepKind.EXPORT.of(workspace)]
    needs += [StepKind.NODE.of(record.node)] if is_shared else []
    builder.add(StepKind.VAULT.of(workspace), "change" if record.size else "add", [detail], action, needs)


def plan_keeper(builder: PlanBuilder, workspace: str, leaving: Collection[str]) -> None:
    record = builder.state.workspaces[workspace]
    facts = builder.facts_of(workspace)
    described = keeper_description(builder.config, workspace, record, leaving)
    text = (replace(described, people=()) if builder.request.bars_people else described).to_json()
    wanted, found = json.loads(text), facts.descriptions.get(workspace, {})
    changed = [key.replace("_", " ") for key in wanted if wanted[key] != found.get(key)]
    if not found:
        detail = "skeleton, guard and history"
    elif changed:
        detail = f"update {', '.join(changed)}"
    elif workspace not in facts.keepers or record.keeper != digest_of(text):
        detail = "start"
    else:
        return
    action = actions.SetUpKeeper(workspace, text)
    needs = (StepKind.NODE.of(record.node), StepKind.VAULT.of(workspace))
    builder.add(StepKind.KEEPER.of(workspace), "change" if found else "add", [detail], action, needs)


def plan_retirement(builder: PlanBuilder, workspace: str, *, delete: bool) -> None:
    record = builder.state.workspaces[workspace]
    detail = (
        "delete its notes, history and daily backups"
        if delete
        else f"archive on {record.node} as {record.volume}"
    )
    needs = (
        StepKind.EXPORT.of(workspace),
        StepKind.SERVICES.of(workspace),
        StepKind.LEFTOVER.of(workspace),
        *(StepKind.AGENT.of(AgentKey.of(workspace, name)) for name in record.agents),
    )
    action = actions.RetireVault(workspace, delete)
    builder.add(StepKind.VAULT.of(workspace), "remove", [detail], action, needs, destroys=delete)
