"""The variables that the playbook gets, and digests of what it would install."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kbfleet.ansible.addon_contents import addon_digest
from kbfleet.ansible.bundle import package_digest
from kbfleet.ansible.installed_roles import role_folder, role_references
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backup import uses_restic
from kbfleet.config.instructions import InstructionsFile, instructions_in
from kbfleet.config.role_variables import rewritten, with_strict_lookups
from kbfleet.config.schema import FleetConfig, WorkspaceConfig
from kbfleet.config.service_values import certificates_in
from kbfleet.domain.digests import Digests, extra_in_name, installed
from kbfleet.domain.node_services import optional_services
from kbfleet.domain.vm_spec import TEMPLATE_HARDWARE
from kbfleet.machines.filter_files import filter_files
from kbfleet.machines.scripts import script_text
from kbfleet.resources import PLAYBOOK, ROLES
from kbfleet.util.digests import digest_folder, digest_of
from kbvault.embedding.model_card import is_folder_name
from kbwire import __version__

# The roles that run on one kind of machine only. Any other role counts for both.
NODE_ROLES = frozenset({"kb_vault_host", "kb_keeper", "kb_gateway", "kb_proxy", "kb_tasks"})
GUEST_ROLES = frozenset({"kb_agent_base", "kb_mcp_server", "kb_mcp_clients", "kb_search_model", "kb_program"})


def node_variables(config: FleetConfig, node: str) -> dict[str, Any]:
    services = [service.name for service in optional_services(config, config.workspaces)]
    return {
        **rewritten(config.nodes[node].vars, with_strict_lookups),
        "kb_keeper_restic": uses_restic(config.backup),
        "kbfleet_node_services": services,
        "kbfleet_node_roles": role_references(config.nodes[node].roles),
    }


def _baked_software(config: FleetConfig) -> dict[str, list[str]]:
    """Every program is in the template. So is every package, though only the fleet's own are installed."""
    groups = [config.defaults]
    for workspace in config.workspaces.values():
        groups += [workspace.defaults, *workspace.agents.values()]
    packages = {package for group in groups for package in group.packages}
    return {
        "kb_program_names": sorted({group.installed_program for group in groups} - {""}),
        "kb_program_packages": list(config.defaults.packages),
        "kb_program_cached_packages": sorted(packages - set(config.defaults.packages)),
    }


def template_variables(config: FleetConfig) -> dict[str, Any]:
    """Return the template's variables. They hold nothing of any agent, whose `vars` may be secret."""
    return {**_common_variables(config), **_baked_software(config)}


def _common_variables(config: FleetConfig) -> dict[str, Any]:
    return {
        **rewritten(config.template.vars, with_strict_lookups),
        "kb_mcp_clients_names": list(config.defaults.clients),
        "kbfleet_template_roles": role_references(config.template.roles),
        "kbfleet_agent_roles": [],
    }


def agent_variables(config: FleetConfig, key: AgentKey) -> dict[str, Any]:
    workspace, name = key.workspace, key.name
    agent = config.agent(workspace, name)
    programs = [agent.installed_program] if agent.installed_program else []
    return {
        **_common_variables(config),
        **rewritten(agent.vars, with_strict_lookups),
        "kb_mcp_clients_names": list(dict.fromkeys([*agent.clients, *programs])),
        "kb_agent_base_git": _reaches_mirrors(config.workspaces[workspace]),
        "kb_program_names": programs,
        "kb_program_packages": list(agent.packages),
        "kbfleet_agent_roles": role_references(agent.roles),
        "kbfleet_workspace": workspace,
        "kbfleet_agent": name,
        "kb_search_model_name": config.workspaces[workspace].search_model,
    }


def _reaches_mirrors(workspace: WorkspaceConfig) -> bool:
    """A clone has git from its template. A VM of release 0.1.0 has none, and can get it only from there."""
    return workspace.has_internet or "deb.debian.org" in workspace.domains


def read_digests(config: FleetConfig) -> Digests:
    """Read the roles and the other files that a plan depends on, so that the planner reads none."""
    folder = functools.cache(digest_folder)

    def roles(paths: Iterable[Path]) -> list[str]:
        return [folder(role_folder(role)) for role in paths]

    def own_roles(left_out: frozenset[str]) -> list[str]:
        ours = sorted(role for role in ROLES.glob("kb_*") if role.name not in left_out)
        return roles((*ours, PLAYBOOK.parent))

    def particular(key: AgentKey) -> str:
        agent = config.agent(key.workspace, key.name)
        own: list[object] = [list(agent.clients), roles(agent.roles), agent.vars]
        own += installed(programs, agent.installed_program, agent.packages)
        if model := config.workspaces[key.workspace].search_model:
            own.append(folder(Path(model)) if is_folder_name(model) else model)
        return digest_of(*own)

    node_package, guest_package = package_digest("node"), package_digest("guest")
    software = digest_of(
        guest_package, own_roles(NODE_ROLES), roles(config.template.roles), config.template.vars
    )
    baked = _baked_software(config)
    programs = {name: addon_digest(name) for name in baked["kb_program_names"]}
    base = digest_of(
        software,
        config.defaults.clients,
        config.defaults.packages,
        config.image.checksum,
        config.storage.vms,
        script_text("seal.sh"),
        TEMPLATE_HARDWARE,
    )
    extras = map(extra_in_name, [*programs.values(), *baked["kb_program_cached_packages"]])
    given = (config.agent(key.workspace, key.name).instructions for key in config.agent_keys)
    files = {one.file for one in given if isinstance(one, InstructionsFile)}
    return Digests(
        config=config,
        node_package=node_package,
        guest_package=guest_package,
        node=f"{__version__}/{digest_of(node_package, own_roles(GUEST_ROLES), uses_restic(config.backup))}",
        software=software,
        template=".".join([base, *extras]),
        programs=programs,
        agents={key: particular(key) for key in config.agent_keys},
        node_roles={
            name: digest_of(roles(node.roles), node.vars) if node.roles or node.vars else ""
            for name, node in config.nodes.items()
        },
        filter_files=filter_files(),
        certificates={
            name: certificates_in(own.ca_file) for name, own in config.services.items() if own.ca_file
        },
        instructions={file: instructions_in(file) for file in files},
    )
