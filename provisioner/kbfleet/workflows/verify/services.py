"""The promises of a fleet that has a gateway: no key on a VM, and no use of another workspace's service."""

import json
from collections.abc import Collection
from contextlib import closing

from pydantic import BaseModel, ValidationError

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.node_services import GATEWAY
from kbfleet.domain.observed import Observed
from kbfleet.domain.paths import GUEST_VAULT, services_path
from kbfleet.engine.connections import Connections, guest_of
from kbfleet.errors import KbfleetError
from kbfleet.machines.scripts import python_script
from kbfleet.util.concurrency import each

SERVICE_PROMISES = {
    "no-service-keys": "No key that the gateway holds is on a VM",
    "own-services-only": "A VM cannot use another workspace's service",
}
_SAMPLE = 5  # of other workspaces' services, for each VM


class ServiceFindings(BaseModel):
    possible_keys: dict[str, str]
    served: list[str]


def service_breaches(
    config: FleetConfig,
    connections: Connections,
    observed: Observed,
    running: Collection[AgentKey],
    wait: float,
) -> dict[AgentKey, tuple[list[str], list[str]]]:
    """List each VM's breaches of the two promises."""
    lengths: dict[str, int] = {}
    for node in observed.nodes:
        command = python_script("key_digests", services_path(config.name))
        lengths |= json.loads(connections.machines.node(node).shell.run(command).stdout)
    used = {name for workspace in config.workspaces.values() for name in workspace.services}

    def probe(key: AgentKey) -> tuple[list[str], list[str]]:
        own = config.workspaces[key.workspace].services if key.workspace in config.workspaces else ()
        asked = {
            "vault": GUEST_VAULT,
            "lengths": sorted(set(lengths.values())),
            "prefixes": [digest[:3] for digest in lengths],
            "services": [*own, *sorted(used - set(own))[:_SAMPLE]],
            "gateway": (observed.state.nodes[observed.state.node_of(key)].nfs_address, GATEWAY.port),
            "wait": wait,
        }
        try:
            with closing(guest_of(connections.machines, observed.state, key)) as guest:
                answer = guest.shell.run(python_script("service_probes", json.dumps(asked)), timeout=600)
            found = ServiceFindings.model_validate_json(answer.stdout)
        except (KbfleetError, ValidationError) as error:
            cause = error.message if isinstance(error, KbfleetError) else "its answer made no sense"
            return [f"not shown: {cause}"], [f"not shown: {cause}"]
        return (
            [f"{path} holds one" for digest, path in found.possible_keys.items() if digest in lengths],
            [f"the gateway serves it {name}" for name in found.served if name not in own]
            + [
                f"not shown: the gateway does not serve it even {name}"
                for name in own
                if name not in found.served
            ],
        )

    return each(probe, running, config.limits.parallel)
