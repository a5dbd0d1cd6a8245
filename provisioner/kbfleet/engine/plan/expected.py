"""The world as a step will leave it. The steps that wait for that one are planned from there."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.observed import Observed, Vm
from kbfleet.domain.service_files import no_service_files

V = TypeVar("V")


def with_vms_stopped_on(observed: Observed, vms: Collection[Vm], node: str) -> Observed:
    ids, nodes = {vm.vmid for vm in vms}, dict(observed.nodes)
    for vm in vms:
        if host := nodes.get(vm.node):
            nodes[vm.node] = replace(host, memory_used=max(0, host.memory_used - vm.memory_held))
    stopped = (replace(vm, node=node, running=False) for vm in vms)
    return replace(
        observed,
        nodes=nodes,
        vms=(*(vm for vm in observed.vms if vm.vmid not in ids), *stopped),
        stranded=tuple(vm for vm in observed.stranded if vm.vmid not in ids),
        guests={key: one for key, one in observed.guests.items() if all(vm.mark.agent != key for vm in vms)},
    )


def with_vault_down(observed: Observed, workspace: str, node: str) -> Observed:
    """Return the world in which a node has neither mounted, exported nor described a workspace."""
    if node not in observed.nodes:
        return observed
    facts = observed.nodes[node].facts
    facts = replace(
        facts,
        export_files=_without(facts.export_files, [workspace]),
        exported=_without(facts.exported, [workspace]),
        descriptions=_without(facts.descriptions, [workspace]),
        mounted=_without(facts.mounted, [workspace]),
        rbd_vaults=_without(facts.rbd_vaults, [workspace]),
        keepers=facts.keepers - {workspace},
        service_files=_without(facts.service_files, no_service_files(workspace)),
        conditions={
            key: one for key, one in facts.conditions.items() if AgentKey(key).workspace != workspace
        },
    )
    return replace(observed, nodes={**observed.nodes, node: replace(observed.nodes[node], facts=facts)})


def _without(values: Mapping[str, V], keys: Collection[str]) -> dict[str, V]:
    return {key: value for key, value in values.items() if key not in keys}
