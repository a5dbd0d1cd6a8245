"""The tasks that a step would end by stopping their VM. The node is asked only when there is such a step."""

from collections.abc import Iterable
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.state import State
from kbfleet.engine.plan.actions import ConvertVault, MoveWorkspace, SetUpNode
from kbfleet.engine.plan.losses import halted_vms, listed
from kbfleet.engine.plan.steps import Consent, Plan, Step
from kbfleet.errors import ConsentError
from kbfleet.machines.protocols import Machines


def ask_to_interrupt(plan: Plan, machines: Machines) -> Plan:
    """Return the plan, with the consent that it needs if it would end a task."""
    if not (tasks := _interrupted_tasks(plan.steps, plan.state, machines, pause=False)):
        return plan
    text = f"End the running tasks {listed(tasks)}. `kbfleet task pause` waits for them instead."
    return replace(plan, consents={**plan.consents, Consent.INTERRUPT_TASKS: text})


def require_no_task(step: Step, state: State, machines: Machines) -> None:
    """Raise if the step would end a task. One may have begun while it waited for other steps."""
    if tasks := _interrupted_tasks([step], state, machines, pause=True):
        raise ConsentError(
            f"Its VM is left running, since it now has the running tasks {listed(tasks)}.",
            hint=f"Wait for them with `kbfleet task pause`, or pass `--allow {Consent.INTERRUPT_TASKS}`.",
        )


def _interrupted_tasks(steps: Iterable[Step], state: State, machines: Machines, *, pause: bool) -> list[str]:
    halted: dict[str, set[str]] = {}
    for step in steps:
        # A quarantine has already cut a task off. A step for an orphan or a spare names no agent.
        vms, key = [vm for vm in halted_vms(step) if not vm.quarantined], AgentKey(step.key.name)
        if vms and key.name:
            halted.setdefault(key.workspace, set()).add(key.name)
        elif vms and isinstance(step.action, MoveWorkspace | ConvertVault):
            halted.setdefault(key.workspace, set()).update(vm.mark.agent.name for vm in vms)
        elif isinstance(step.action, SetUpNode) and "/" not in state.nodes[step.action.node].software:
            # The upgrade from release 0.1.0 replaces what followed its tasks.
            hosted = (name for name, record in state.workspaces.items() if record.node == step.action.node)
            halted |= {
                name: set(state.workspaces[name].agents) for name in hosted if state.workspaces[name].keeper
            }
    found = []
    for workspace in sorted(halted.keys() & state.workspaces.keys()):
        record = state.workspaces[workspace]
        # Until a rename is carried out, the log is under the old name.
        tasks = machines.node(record.leaving or record.node).unfinished_tasks(
            record.moving_from or workspace, halted[workspace] if pause else ()
        )
        found += [f"{id} ({workspace}/{agent})" for id, agent in tasks.items() if agent in halted[workspace]]
    return found
