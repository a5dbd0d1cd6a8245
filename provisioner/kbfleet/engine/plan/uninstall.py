"""The last steps of `destroy --uninstall`."""

import shlex

from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.requests import Destroy


def plan_uninstall(builder: PlanBuilder, request: Destroy) -> None:
    state, named = builder.state, request.delete_vaults
    left = {*state.workspaces, *(one.workspace for one in state.archives if one.volume not in named)} - named
    if left:
        options = " ".join(f"--delete-vault {shlex.quote(name)}" for name in sorted(left))
        builder.refuse(
            f"Without kbfleet, nothing could open the vaults of {', '.join(sorted(left))}.",
            f"Save them with `kbfleet vault backup`, then add `{options}`.",
        )
    for name in sorted(builder.observed.unreachable):
        builder.refuse(
            f"kbfleet cannot be taken off {name}, which does not answer.",
            "Try again once it does, or take it out of `nodes`.",
        )
    everything = tuple(step.key for step in builder.steps)  # any of them would write the state again
    for name, node in sorted(builder.observed.nodes.items()):
        details = ["delete the fleet's state, keys and firewall rules"]
        if others := ", ".join(sorted(node.facts.other_fleets)):
            builder.notices.append(f"kbfleet stays installed on {name}, for {others}.")
        else:
            details.append("remove kbfleet's units, accounts and files")
        builder.add(StepKind.UNINSTALL.of(name), "remove", details, actions.Uninstall(name), everything)
