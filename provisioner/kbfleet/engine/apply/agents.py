"""Carries out the steps of one agent."""

from contextlib import closing

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.guest_settings import guest_settings
from kbfleet.domain.marks import Mark
from kbfleet.domain.observed import Vm
from kbfleet.domain.state import AgentRecord
from kbfleet.domain.vm_spec import VmSpec, agent_spec, operator_keys
from kbfleet.engine.apply.configure_vm import await_ssh, configure_vm, raise_link
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.isolation import admit_once_isolated, await_isolation
from kbfleet.engine.apply.open_connections import finish_tightening
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.connections import guest_of
from kbfleet.engine.plan.actions import ConnectAgent, ProvideVm, RemoveAgent, StopVm
from kbfleet.engine.plan.platform import current_template
from kbfleet.errors import CommandError, DeadlineError
from kbfleet.machines.guest import Guest
from kbfleet.proxmox.guest_agent import read_host_key, write_operator_keys
from kbfleet.util.digests import digest_of

UNFINISHED = "unfinished"  # no digest matches it, so roles that failed half-way run again


def provide_vm(context: ApplyContext, action: ProvideVm, track: Tracker) -> None:
    key, vm = action.agent, action.vm
    spec = agent_spec(context.config, context.state, key)
    if not key.is_spare and (vm is None or action.rebuild or not context.state.agent(key).mount):
        context.show_condition(key, "building")
    track.phase("queued")
    with context.setups:
        if vm is None or action.rebuild:
            vm = _replace_vm(context, action, spec, track)
        track.phase("configuring")
        vm = configure_vm(context, vm, spec, hold_link=not context.exports.is_admitted(key))
    finish_tightening(context, vm, spec, track)
    keys = digest_of(operator_keys(context.config))
    track.phase("queued")
    with context.boots:
        if action.restart:
            track.phase("shutting down")
            context.vms.shut_down(vm)
        if boots := action.restart or not vm.running:
            with context.store.change() as state:
                record = state.agent(key)
                if not record.booted:
                    record.keys = keys  # a first boot takes them from cloud-init
                record.vmid, record.booted = vm.vmid, spec.boot_digest
            track.phase("booting")
            context.vms.start(vm)
        raise_link(context, vm, spec, track)
        track.phase("booting")
        _pin_and_trust(context, key, vm, keys)
        if boots:
            with closing(guest_of(context.machines, context.state, key)) as guest:
                await_ssh(context, guest, key, booting=True)
    if not key.is_spare and context.state.agent(key).was_spare and not context.exports.is_admitted(key):
        # Here, so that it does not wait for the keeper to learn of the agent.
        with closing(guest_of(context.machines, context.state, key)) as guest:
            track.phase("checking its isolation")
            await_ssh(context, guest, key, booting=False)
            await_isolation(context, guest, key)
        context.isolated.add(key)


def stop_vm(context: ApplyContext, action: StopVm, track: Tracker) -> None:
    if action.vm.running:
        track.phase("shutting down")
        context.vms.shut_down(action.vm)
    spec = agent_spec(context.config, context.state, action.agent)
    with context.setups:
        vm = configure_vm(context, action.vm, spec, hold_link=not context.exports.is_admitted(action.agent))
    finish_tightening(context, vm, spec, track)


def _pin_and_trust(context: ApplyContext, key: AgentKey, vm: Vm, keys: str) -> None:
    record = context.state.agent(key)
    if record.host_key and record.keys == keys:
        return
    # Read once, before any agent has run there; a guest cannot have its key pinned again.
    host_key = record.host_key or read_host_key(context.api, context.clock, vm)
    if record.keys != keys:
        write_operator_keys(context.api, context.clock, vm, operator_keys(context.config))
    with context.store.change():
        record.host_key, record.keys = host_key, keys


def _replace_vm(context: ApplyContext, action: ProvideVm, spec: VmSpec, track: Tracker) -> Vm:
    key, node = action.agent, context.state.node_of(action.agent)
    if action.vm:
        track.phase("destroying the old VM")
        context.exports.withdraw(key)
        context.vms.destroy(action.vm)
    record = context.state.agent(key)
    if record != (blank := AgentRecord(uid=record.uid, address=record.address)):
        with context.store.change() as state:
            state.workspaces[key.workspace].agents[key.name] = blank
    template = context.built_templates.get(action.template_node) or current_template(
        context.observed, context.digests.template, action.template_node
    )
    assert template, "the plan builds a missing template first"
    options = {
        "name": spec.settings["name"],
        "pool": context.config.pool,
        "full": context.observed.nodes[node].storages[context.config.storage.vms].kind in ("lvm", "iscsi"),
        "target": node if node != template.node else None,
    }

    def begin(mark: Mark) -> str:
        ours = {"newid": mark.vmid, "description": str(mark)}
        return str(context.api.post(f"{template.path}/clone", **ours, **options))

    track.phase("cloning")
    return context.vms.make(node, context.digests.template, key, begin, template)


def connect_agent(context: ApplyContext, action: ConnectAgent, track: Tracker) -> None:
    key, record = action.agent, context.state.agent(action.agent)
    source = context.state.mount_source(key)
    with closing(guest_of(context.machines, context.state, key)) as guest:
        must_probe = action.probe_isolation or not context.exports.is_admitted(key)
        if must_probe and not record.was_spare:  # a spare's firewall is in force, and is only being widened
            context.firewall.wait(record.address, track)
        track.phase("connecting")
        await_ssh(context, guest, key, booting=False)
        if must_probe:
            track.phase("exporting")
            admit_once_isolated(context, guest, key)
        track.phase("mounting")
        if record.was_spare:
            guest.set_host_name(key.vm_name)
        guest.mount(source)
        _install(context, guest, action, track)
        track.phase("first MCP call")
        _await_answer(context, guest, key)
    _await_egress(context, key, track)
    context.show_condition(key, "")
    with context.store.change():
        record.software, record.roles = context.digests.software, context.digests.agents[key]
        record.mount, record.was_spare = source, False


def _await_egress(context: ApplyContext, key: AgentKey, track: Tracker) -> None:
    """Wait until a VM that was a spare reaches what its workspace may."""
    record, declared = context.state.agent(key), context.config.workspaces[key.workspace]
    if record.was_spare and (declared.egress != "none" or declared.services):
        context.firewall.wait(record.address, track)


def _install(context: ApplyContext, guest: Guest, action: ConnectAgent, track: Tracker) -> None:
    """The settings come first, since the roles may need the proxy. The program's own need the roles."""
    record = context.state.agent(action.agent)
    settings = guest_settings(context.config, context.state, action.agent, context.digests.instructions)
    must_play = action.all_roles or action.own_roles
    is_due = record.settings != settings.digest or action.repair_worker or (must_play and settings.program)
    if is_due:
        with context.store.change():
            record.settings = UNFINISHED
        guest.write_settings(settings)
    if must_play:
        _play(context, action, track)
    if is_due:
        if settings.program and settings.program.program:
            track.phase("setting up its program")
            guest.set_up_program()
        if settings.program:
            guest.start_worker()
        with context.store.change():
            record.settings = settings.digest


def _play(context: ApplyContext, action: ConnectAgent, track: Tracker) -> None:
    with context.store.change() as state:
        record = state.agent(action.agent)
        record.software = UNFINISHED if action.all_roles else context.digests.software
        record.roles = UNFINISHED
    _await_egress(context, action.agent, track)
    track.phase("queued")
    with context.setups:
        track.phase("running the roles")
        context.machines.play_agent(
            context.config, context.state, action.agent, from_template=not action.all_roles
        )


def _await_answer(context: ApplyContext, guest: Guest, key: AgentKey) -> None:
    def answers() -> bool:
        guest.probe()
        return True

    context.clock.wait_for(
        f"an MCP answer from {key}",
        answers,
        seconds=120 * context.clock.pace,  # outlasts the NFS server's grace period
        tolerate=(CommandError, DeadlineError),
        hint=f"See `kbfleet ssh {key} --root -- journalctl -u kbvault`, or rebuild it.",
    )


def remove_agent(context: ApplyContext, action: RemoveAgent) -> None:
    """Withdraw the export, destroy the VM, and only then free the address."""
    context.exports.withdraw(action.agent)
    if action.vm:
        with context.setups:
            context.vms.destroy(action.vm)
    context.show_condition(action.agent, "")
    workspace, name = action.agent.workspace, action.agent.name
    with context.store.change() as state:
        record = state.workspaces[workspace]
        record.former_agents[record.agents.pop(name).uid] = name
