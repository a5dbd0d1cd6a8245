"""Carries out the steps of one agent."""

from contextlib import closing

from kbfleet.domain.marks import Mark
from kbfleet.domain.observed import Vm
from kbfleet.domain.state import AgentRecord
from kbfleet.domain.vm_spec import VmSpec, agent_spec, operator_keys
from kbfleet.engine.apply.configure_vm import await_ssh, raise_link, shape
from kbfleet.engine.apply.context import Run
from kbfleet.engine.apply.isolation import admit_once_isolated
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.connections import guest_of
from kbfleet.engine.plan.actions import ConnectAgent, ProvideVm, RemoveAgent
from kbfleet.engine.plan.platform import current_template
from kbfleet.errors import CommandError, DeadlineError
from kbfleet.machines.protocols import Guest
from kbfleet.proxmox.guest_agent import read_host_key, write_operator_keys
from kbfleet.util.digests import digest_of

UNFINISHED = "unfinished"  # no digest matches it, so roles that failed half-way run again


def provide_vm(run: Run, action: ProvideVm, track: Tracker) -> None:
    key, vm = action.agent, action.vm
    spec = agent_spec(run.config, run.state, key)
    track.phase("queued")
    with run.setups:
        if vm is None or action.rebuild:
            vm = _replace_vm(run, action, spec, track)
        track.phase("configuring")
        vm = shape(run, vm, spec, hold_link=not run.is_admitted(key))
    keys = digest_of(operator_keys(run.config))
    track.phase("queued")
    with run.boots:
        if action.restart:
            track.phase("shutting down")
            run.vms.shut_down(vm)
        if boots := action.restart or not vm.running:
            with run.store.change() as state:
                record = state.agent(key)
                record.keys = (
                    record.keys if record.booted else keys
                )  # a first boot takes them from cloud-init
                record.vmid, record.booted = vm.vmid, spec.boot_digest
            track.phase("booting")
            run.vms.start(vm)
        raise_link(run, vm, spec, track)
        track.phase("booting")
        _pin_and_trust(run, key, vm, keys)
        if boots:
            with closing(guest_of(run.machines, run.state, key)) as guest:
                await_ssh(run, guest, key, booting=True)


def _pin_and_trust(run: Run, key: str, vm: Vm, keys: str) -> None:
    record = run.state.agent(key)
    if record.host_key and record.keys == keys:
        return
    # Read once, before any agent has run there; a guest cannot have its key pinned again.
    host_key = record.host_key or read_host_key(run.api, run.clock, vm)
    if record.keys != keys:
        write_operator_keys(run.api, run.clock, vm, operator_keys(run.config))
    with run.store.change():
        record.host_key, record.keys = host_key, keys


def _replace_vm(run: Run, action: ProvideVm, spec: VmSpec, track: Tracker) -> Vm:
    key, node = action.agent, run.state.node_of(action.agent)
    if action.vm:
        track.phase("destroying the old VM")
        run.withdraw(key)
        run.vms.destroy(action.vm)
    record = run.state.agent(key)
    if record != (blank := AgentRecord(uid=record.uid, address=record.address)):
        with run.store.change() as state:
            workspace, _, name = key.partition("/")
            state.workspaces[workspace].agents[name] = blank
    template = run.built_templates.get(action.template_node) or current_template(
        run.world, run.digests.template, action.template_node
    )
    assert template, "the plan builds a missing template first"
    options = {
        "name": spec.settings["name"],
        "pool": run.config.pool,
        "full": run.world.nodes[node].storages[run.config.storage.vms].kind in ("lvm", "iscsi"),
        "target": node if node != template.node else None,
    }

    def begin(mark: Mark) -> str:
        return str(run.api.post(f"{template.path}/clone", newid=mark.vmid, description=str(mark), **options))

    track.phase("cloning")
    return run.vms.make(
        node, lambda vmid: Mark(run.config.name, vmid, run.digests.template, key), begin, template
    )


def connect_agent(run: Run, action: ConnectAgent, track: Tracker) -> None:
    key, record = action.agent, run.state.agent(action.agent)
    source = run.state.mount_source(key)
    with closing(guest_of(run.machines, run.state, key)) as guest:
        must_probe = action.probe_isolation or not run.is_admitted(key)
        if must_probe:
            run.await_firewall(record.address, track)
        track.phase("connecting")
        await_ssh(run, guest, key, booting=False)
        if must_probe:
            track.phase("exporting")
            admit_once_isolated(run, guest, key)
        track.phase("mounting")
        guest.mount(source)
        if action.all_roles or action.own_roles:
            _play(run, action, track)
        track.phase("first MCP call")
        _await_answer(run, guest, key)
    with run.store.change():
        record.software, record.roles, record.mount = run.digests.software, run.digests.roles(key), source


def _play(run: Run, action: ConnectAgent, track: Tracker) -> None:
    with run.store.change() as state:
        record = state.agent(action.agent)
        record.software = UNFINISHED if action.all_roles else run.digests.software
        record.roles = UNFINISHED
    track.phase("queued")
    with run.setups:
        track.phase("running the roles")
        run.machines.play_agent(run.state, action.agent, from_template=not action.all_roles)


def _await_answer(run: Run, guest: Guest, key: str) -> None:
    def answers() -> bool:
        guest.probe()
        return True

    run.clock.wait_for(
        f"an MCP answer from {key}",
        answers,
        seconds=120 * run.clock.pace,  # outlasts the NFS server's grace period
        tolerate=(CommandError, DeadlineError),
        hint=f"See `kbfleet ssh {key} --root -- journalctl -u kbvault`, or rebuild it.",
    )


def remove_agent(run: Run, action: RemoveAgent) -> None:
    """The address is freed last: not before it has left the export and its VM is gone."""
    run.withdraw(action.agent)
    if action.vm:
        with run.setups:
            run.vms.destroy(action.vm)
    workspace, _, name = action.agent.partition("/")
    with run.store.change() as state:
        record = state.workspaces[workspace]
        record.former_agents[record.agents.pop(name).uid] = name
