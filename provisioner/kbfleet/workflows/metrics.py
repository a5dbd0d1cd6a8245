"""A status as Prometheus text."""

import time
from typing import get_args

from kbfleet.status import Status
from kbwire.tasks.orders import Outcome

_HELP = {
    "healthy": "1 if there is no drift and everything answers.",
    "status_timestamp_seconds": "When these figures were taken, in Unix time.",
    "drift_steps": "Steps that an apply would take.",
    "apply_running": "1 while a change is under way.",
    "vault_deleted_notes": "Notes lost in a mass deletion in the last day, and not restored.",
    "vault_new_in_quarantine": "Files that the guard has quarantined in the last day.",
    "backup_failed": "1 if the last scheduled backup failed.",
    "backup_age_seconds": "Time since the latest backup matched the vault. Absent while there is none.",
    "backup_outlives_node": "1 if the backups are on a shared storage or in a remote repository.",
    "backup_info": "Always 1, with the place of the backups as a label.",
    "vault_mounted": "1 if the vault is mounted on its node.",
    "vault_size_bytes": "Size of the vault's filesystem.",
    "vault_free_bytes": "Free space in the vault.",
    "keeper_up": "1 if the workspace's keeper is at work.",
    "keeper_warnings": "Warnings from the workspace's keeper.",
    "tasks_waiting": "Tasks in the queue that no agent has taken yet.",
    "tasks_oldest_wait_seconds": "How long the oldest of those has waited.",
    "tasks": "Tasks that the queue has ever had, by their state or outcome.",
    "tasks_stored_bytes": "What their inputs and results take of `task_storage`.",
    "agent_running": "1 if the VM has power and is not in quarantine.",
    "agent_wanted_running": "1 unless the fleet file says `power: stopped`.",
    "agent_mounted": "1 if the VM has its vault mounted with the right options.",
    "agent_mcp_up": "1 if an MCP call on the VM succeeded.",
    "agent_tokens_today": "Tokens used through the gateway since midnight UTC.",
    "agent_budget_spent": "1 if the gateway refuses its calls until midnight UTC.",
    "agent_info": "Always 1, with the server's version and the power state as labels.",
}


def prometheus_text(status: Status) -> str:
    samples: dict[str, list[str]] = {name: [] for name in _HELP}

    def add(labels: dict[str, str], **values: int) -> None:
        shown = ",".join(
            f'{key}="{_escaped(text)}"' for key, text in {"fleet": status.fleet, **labels}.items()
        )
        for name, value in values.items():
            samples[name].append(f"kbfleet_{name}{{{shown}}} {int(value)}\n")

    add({}, healthy=status.healthy, drift_steps=len(status.drift), apply_running=bool(status.applying))
    add({}, status_timestamp_seconds=int(time.time()))
    for workspace in status.workspaces:
        where = {"workspace": workspace.name}
        add(
            where,
            vault_mounted=workspace.mounted,
            vault_size_bytes=workspace.size,
            vault_free_bytes=workspace.free,
            vault_deleted_notes=workspace.deleted_notes,
            vault_new_in_quarantine=workspace.new_in_quarantine,
            backup_failed=workspace.backup_failed,
        )
        backup = workspace.backup
        add(where, backup_outlives_node=bool(backup and backup.outlives_node))
        if backup and backup.place:
            add({**where, "place": backup.place}, backup_info=1)
        if backup and backup.age is not None:
            add(where, backup_age_seconds=backup.age)
        add(where, keeper_up=workspace.keeper, keeper_warnings=len(workspace.warnings))
        if queue := workspace.queue:
            add(
                where, tasks_waiting=queue.tasks.get("queued", 0), tasks_oldest_wait_seconds=queue.oldest_wait
            )
            add(where, tasks_stored_bytes=queue.stored_bytes)
            for state in ("queued", "held", "running", *get_args(Outcome)):
                add({**where, "state": state}, tasks=queue.tasks.get(state, 0))
        for agent in workspace.agents:
            who = {**where, "agent": agent.name}
            add(
                who,
                agent_running=agent.power == "running",
                agent_wanted_running=agent.wanted_power == "running",
                agent_mounted=agent.mounted,
                agent_mcp_up=agent.mcp,
                agent_tokens_today=agent.tokens_today,
                agent_budget_spent=agent.budget_spent,
            )
            add({**who, "version": agent.version, "power": agent.power}, agent_info=1)
    return "".join(_gauge(name, lines) for name, lines in samples.items())


def unreachable_text(fleet: str) -> str:
    """Give the figures that are known when neither Proxmox nor a node can be read."""
    known = {"status_timestamp_seconds": int(time.time()), "healthy": 0}
    return "".join(
        _gauge(name, [f'kbfleet_{name}{{fleet="{fleet}"}} {value}\n']) for name, value in known.items()
    )


def _escaped(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"')


def _gauge(name: str, lines: list[str]) -> str:
    return f"# HELP kbfleet_{name} {_HELP[name]}\n# TYPE kbfleet_{name} gauge\n{''.join(lines)}"
