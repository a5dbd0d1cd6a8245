"""Where things lie on nodes and VMs, and what they are called."""

AGENT_USER = "agent"
GUEST_VAULT = "/home/agent/kb"
ARCHIVE = "/var/lib/kbfleet/archive"


def state_folder(fleet: str) -> str:
    return f"/etc/pve/priv/kbfleet/{fleet}"


def note_path(fleet: str) -> str:
    return f"/var/lib/kbfleet/fleets/{fleet}/state.json"


def vault_path(workspace: str) -> str:
    return f"/data/vaults/{workspace}"


def history_path(workspace: str) -> str:
    return f"/var/lib/kbfleet/keeper/{workspace}"


def description_path(workspace: str) -> str:
    return f"/etc/kbfleet/workspaces/{workspace}.json"


def condition_path(workspace: str, agent: str) -> str:
    """It lies in the keeper's sandbox, where only root can write."""
    return f"/var/lib/kb-keeper/{workspace}/root/conditions/{agent}"


def export_path(workspace: str) -> str:
    return f"/etc/exports.d/kbfleet-{workspace}.exports"


def services_path(fleet: str) -> str:
    return f"/etc/kbfleet/services/{fleet}"


def bridge_pin_path(bridge: str) -> str:
    return f"/etc/network/interfaces.d/kbfleet-{bridge}"
