"""Which locks a change needs, and for how long."""

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.requests import NodeRequest, Request
from kbfleet.engine.plan.steps import Step
from kbfleet.engine.session import EVERYTHING, PLATFORM

_SHARED = {
    StepKind.FIREWALL,
    StepKind.NETWORK,
    StepKind.ROUTING,
    StepKind.FILTER,
    StepKind.IMAGES,
    StepKind.NFS_RULE,
    StepKind.SERVICE_RULES,
    StepKind.NODE,
    StepKind.TEMPLATE,
}


def workspace_locks(config: FleetConfig, state: State, name: str) -> set[str]:
    """Name the locks of a workspace, or of an agent's. During a rename, its old name is one of them."""
    workspace = AgentKey(name).workspace
    declared, record = config.workspaces.get(workspace), state.workspaces.get(workspace)
    old_names = (declared.renamed_from if declared else "", record.moving_from if record else "")
    return {workspace, *filter(None, old_names)}


def step_locks(config: FleetConfig, state: State, request: Request, step: Step) -> set[str]:
    action = step.action
    if not request.only and (request.destroys_vms or step.key.kind is StepKind.NODE):
        return {EVERYTHING}  # nothing is made on a node whose software is half upgraded
    if isinstance(action, actions.DrainNode | actions.FenceNode | actions.RejoinNode):
        # Nothing is placed on a node until it is marked. Any other request only finishes a fence.
        return {EVERYTHING if isinstance(request, NodeRequest) else PLATFORM}
    if isinstance(action, actions.RemoveVm):
        return {action.vm.mark.agent.workspace or PLATFORM}
    if isinstance(action, actions.DeleteArchive):
        return {action.archive.workspace}
    return {PLATFORM} if step.key.kind in _SHARED else workspace_locks(config, state, step.key.name)
