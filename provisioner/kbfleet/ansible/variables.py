"""The variables that the playbook gets, and digests of what it would install."""

import functools
from pathlib import Path
from typing import Any

from kbfleet.ansible.bundle import package_digest
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.vm_spec import TEMPLATE_HARDWARE
from kbfleet.machines.scripts import script_text
from kbfleet.resources import PLAYBOOK, ROLES
from kbfleet.util.digests import digest_folder, digest_of
from kbvault.api.search_model import is_folder_name

# The roles that run on one kind of machine only. Any other role counts for both.
NODE_ROLES = frozenset({"kb_vault_host", "kb_keeper"})
GUEST_ROLES = frozenset({"kb_agent_base", "kb_mcp_server", "kb_mcp_clients", "kb_search_model"})


def node_variables(config: FleetConfig) -> dict[str, Any]:
    return {"kb_keeper_restic": config.backup is not None}


def template_variables(config: FleetConfig) -> dict[str, Any]:
    """Return the template's variables. They hold nothing of any agent, whose `vars` may be secret."""
    return {
        **config.template.vars,
        "kb_mcp_clients_names": list(config.defaults.clients),
        "kbfleet_template_roles": [str(role) for role in config.template.roles],
        "kbfleet_agent_roles": [],
    }


def agent_variables(config: FleetConfig, key: AgentKey) -> dict[str, Any]:
    workspace, name = key.workspace, key.name
    agent = config.agent(workspace, name)
    return {
        **template_variables(config),
        **agent.vars,
        "kb_mcp_clients_names": list(agent.clients),
        "kbfleet_agent_roles": [str(role) for role in agent.roles],
        "kbfleet_workspace": workspace,
        "kbfleet_agent": name,
        "kb_search_model_name": config.workspaces[workspace].search_model,
    }


class Digests:
    """Reads the roles once, so that planning is a function of plain values."""

    def __init__(self, config: FleetConfig) -> None:
        self._config = config
        self._folder = functools.cache(digest_folder)
        self.node_package = package_digest(with_keeper=True)
        self.guest_package = package_digest(with_keeper=False)
        self.node = digest_of(self.node_package, self._own_roles(GUEST_ROLES), node_variables(config))
        self.software = digest_of(
            self.guest_package,
            self._own_roles(NODE_ROLES),
            self._roles(config.template.roles),
            config.template.vars,
        )
        # What an agent with nothing of its own would need, which the template already holds.
        self.baked_roles = digest_of(list(config.defaults.clients), [], {})
        self.template = digest_of(
            self.software,
            self.baked_roles,
            config.image.checksum,
            config.storage.vms,
            script_text("seal.sh"),
            TEMPLATE_HARDWARE,
        )
        self._agents = {key: self._particular(key.workspace, key.name) for key in config.agent_keys}

    def roles(self, key: AgentKey) -> str:
        """Return the digest of what is particular to one agent."""
        return self._agents[key]

    def _particular(self, workspace: str, name: str) -> str:
        agent = self._config.agent(workspace, name)
        own: list[object] = [list(agent.clients), self._roles(agent.roles), agent.vars]
        if model := self._config.workspaces[workspace].search_model:
            own.append(self._folder(Path(model)) if is_folder_name(model) else model)
        return digest_of(*own)

    def _own_roles(self, left_out: frozenset[str]) -> list[str]:
        roles = sorted(role for role in ROLES.glob("kb_*") if role.name not in left_out)
        return self._roles((*roles, PLAYBOOK.parent))

    def _roles(self, folders: tuple[Path, ...]) -> list[str]:
        return [self._folder(folder) for folder in folders]
