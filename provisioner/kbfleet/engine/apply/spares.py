"""Carries out the steps of a spare VM, once it has booted as an agent's would."""

from contextlib import closing

from kbfleet.config.agent_key import AgentKey
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.isolation import await_isolation
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.connections import guest_of
from kbfleet.engine.plan.actions import RemoveSpare


def ready_spare(context: ApplyContext, key: AgentKey, track: Tracker) -> None:
    context.firewall.wait(context.state.agent(key).address, track)
    with closing(guest_of(context.machines, context.state, key)) as guest:
        track.phase("checking its isolation")
        guest.await_cloud_init()  # or it could set the host name after an agent has taken the VM
        await_isolation(context, guest, key)
    with context.store.change() as state:
        state.spares[key.name].ready = True


def remove_spare(context: ApplyContext, action: RemoveSpare) -> None:
    if action.vm:
        with context.setups:
            context.vms.destroy(action.vm)
    with context.store.change() as state:
        del state.spares[action.spare.name]
