"""The check from inside a VM that its firewall is in force, made before the VM enters an export."""

from collections.abc import Callable
from functools import partial

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.firewall import NFS_PORT
from kbfleet.domain.network import unused_addresses
from kbfleet.domain.vm_spec import agent_spec
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.open_connections import end_forbidden
from kbfleet.errors import CommandError, DeadlineError
from kbfleet.machines.guest import Guest
from kbfleet.util.concurrency import each
from kbfleet.util.text import printable

ANSWER_SECONDS = 2


def admit_once_isolated(context: ApplyContext, guest: Guest, key: AgentKey) -> None:
    try:
        if key not in context.isolated:
            await_isolation(context, guest, key)
    except DeadlineError:
        context.exports.withdraw(key)
        raise
    context.exports.admit(key)


def await_isolation(context: ApplyContext, guest: Guest, key: AgentKey) -> None:
    """Wait until the probes fail. Proxmox accepts writes even while it applies none."""
    context.clock.wait_for(
        f"the firewall of {key}",
        lambda: _require_isolation(context, guest, key),
        seconds=60 * context.clock.pace,
        tolerate=CommandError,
        hint=f"No vault is exported to it. Check `pve-firewall status` on {context.state.node_of(key)}.",
    )
    # The firewall is now seen to be in force, however late. A spare has been through this already.
    if not context.state.agent(key).was_spare:
        end_forbidden(context, context.state.node_of(key), agent_spec(context.config, context.state, key))


def _require_isolation(context: ApplyContext, guest: Guest, key: AgentKey) -> bool:
    node = context.state.nodes[context.state.node_of(key)]
    # The node's own firewall may close the API. It opens NFS on every address, so only the VM's closes that.
    others = [address for address in node.addresses if address in context.state.node_addresses]
    endpoints = [(node.nfs_address, 8006), *((address, NFS_PORT) for address in others[:1])]

    def connect(address: str, port: int) -> str:
        return f"It still reaches the node at {address}:{port}." if guest.reaches(address, port) else ""

    def forge() -> str:
        unused = unused_addresses(context.config, context.state, key)
        frames = guest.forged_frames(node.nfs_address, unused, ANSWER_SECONDS * context.clock.patience)
        if frames is None:
            return "The node does not answer its ARP requests."
        return f"These frames of its reach the node: {printable('; '.join(frames))}." if frames else ""

    probes: list[Callable[[], str]] = [*(partial(connect, *endpoint) for endpoint in endpoints), forge]
    if breach := next(filter(None, each(lambda probe: probe(), probes).values()), ""):
        raise CommandError(breach)
    return True
