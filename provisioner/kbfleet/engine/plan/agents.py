"""Steps for one agent: its VM, then its connection to the vault."""

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.values import format_size
from kbfleet.domain.guest_settings import guest_settings
from kbfleet.domain.observed import GuestFacts, Vm
from kbfleet.domain.property_strings import disk_size, is_on, properties
from kbfleet.domain.vm_spec import AT_START, DISK, VmSpec, agent_spec, operator_keys
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import FIREWALL, NETWORK, StepKey, StepKind
from kbfleet.engine.plan.platform import template_node
from kbfleet.engine.plan.requests import RebuildAgent, RestartAgent, RollOutTemplate
from kbfleet.util.digests import digest_of

_LABELS = {"sshkeys": "operators' keys", "description": "ownership mark"}


def plan_agent(builder: PlanBuilder, key: AgentKey) -> None:
    request, vm, node = builder.request, builder.vm_of(key), builder.state.node_of(key)
    spec = agent_spec(builder.config, builder.state, key)
    if builder.config.is_stopped(key):
        _plan_stop(builder, spec, vm)
    elif vm is None or isinstance(request, RebuildAgent):
        plan_new_vm(builder, spec, vm)
        _plan_connection(builder, key, None, check=True)
    elif vm.quarantined:
        _plan_quarantine(builder, key, vm)
    elif isinstance(request, RollOutTemplate) and not builder.digests.is_current(vm.mark.template):
        plan_new_vm(builder, spec, vm)
        _plan_connection(builder, key, None, check=True)
    elif vm.node != node:
        builder.notices.append(
            f"{key} is on {vm.node}, away from its vault on {node}. Migrate it back, "
            f"or run `kbfleet agent rebuild {key}`."
        )
    else:
        _plan_connection(builder, key, vm, check=_plan_repairs(builder, spec, vm))
    _plan_condition(builder, key, vm)


def _plan_condition(builder: PlanBuilder, key: AgentKey, vm: Vm | None) -> None:
    """A step that connects the agent sees to this itself."""
    facts, step = builder.facts_of(key), StepKind.AGENT.of(key)
    wanted = "quarantined" if vm and vm.quarantined else "stopped" if builder.config.is_stopped(key) else ""
    if facts.conditions.get(key, "") != wanted and all(other.key != step for other in builder.steps[-1:]):
        details = (f"show it as {wanted or 'running'} in agents.md",)
        needs = (StepKind.VM.of(key), StepKind.KEEPER.of(key.workspace))
        builder.add(step, "change", details, actions.ShowCondition(key, wanted), needs)


def plan_departure(builder: PlanBuilder, key: AgentKey) -> bool:
    """Plan an agent's removal, and return whether it leaves."""
    vm = builder.vm_of(key)
    if vm and vm.quarantined and not (builder.removes_by_name() or builder.request.destroys_vms):
        _plan_quarantine(builder, key, vm)
        builder.notices.append(
            f"{key} has left the file. `kbfleet apply --only {key} --allow destroy` destroys it."
        )
        return False
    detail = f"destroy VM {vm.vmid} and its disk" if vm else "forget it: its VM is gone"
    workspace = key.workspace
    # Until a rename, the old export holds the address.
    needs = (StepKind.EXPORT.of(workspace), StepKind.RENAME.of(workspace), StepKind.SERVICES.of(workspace))
    action = actions.RemoveAgent(key, vm)
    builder.add(StepKind.AGENT.of(key), "remove", [detail], action, needs, destroys=vm is not None)
    return True


def failure_notice(key: AgentKey, inside: GuestFacts) -> str:
    return f"{key} fails: {inside.error}"


def _plan_quarantine(builder: PlanBuilder, key: AgentKey, vm: Vm) -> None:
    builder.notices.append(f"{key} is in quarantine until `kbfleet agent release {key}`.")
    if not all(is_on(properties(vm.config[name]).get("link_down")) for name in vm.nic_names):
        builder.add(StepKind.VM.of(key), "change", ["cut its link again"], actions.HoldQuarantine(vm))


def vm_needs(builder: PlanBuilder, key: AgentKey) -> tuple[StepKey, ...]:
    workspace, node = key.workspace, builder.state.node_of(key)
    platform = FIREWALL, NETWORK, StepKind.ROUTING.of(node), StepKind.FILTER.of(node)
    return *platform, StepKind.EXPORT.of(workspace), StepKind.RENAME.of(workspace)


def plan_new_vm(builder: PlanBuilder, spec: VmSpec, old: Vm | None, after: tuple[StepKey, ...] = ()) -> None:
    key, node = spec.agent, builder.state.node_of(spec.agent)
    source, settings = template_node(builder, node), spec.settings
    memory, cores = format_size(int(settings["memory"]) << 20), settings["cores"]
    size = f"{cores} core{'s' * (cores != '1')}, {memory} memory, {format_size(spec.disk)} disk"
    details = [f"{size}, {spec.address} on {node}"]
    if old:
        details.insert(0, f"replace VM {old.vmid}")
    elif lost := builder.state.agent(key).vmid:
        details.insert(0, f"VM {lost} is gone")
    action = actions.ProvideVm(key, old, source, rebuild=old is not None, restart=False)
    needs = (*vm_needs(builder, key), StepKind.TEMPLATE.of(source), *after)
    builder.add(StepKind.VM.of(key), "change" if old else "add", details, action, needs, destroys=bool(old))


def _plan_stop(builder: PlanBuilder, spec: VmSpec, vm: Vm | None) -> None:
    """An agent with no VM gets one when it is started. Its roles, too, wait until then."""
    key = spec.agent
    if isinstance(builder.request, RestartAgent | RebuildAgent):
        builder.refuse(f"{key} has `power: stopped`.", f"First run `kbfleet agent start {key}`.")
    if vm and vm.quarantined:
        _plan_quarantine(builder, key, vm)
    elif vm and (details := ["shut down"] * vm.running + _differences(builder, spec, vm)):
        builder.add(StepKind.VM.of(key), "change", details, actions.StopVm(key, vm), vm_needs(builder, key))


def _differences(builder: PlanBuilder, spec: VmSpec, vm: Vm) -> list[str]:
    key = spec.agent
    details = [
        _LABELS.get(name) or f"{name} {vm.config.get(name, 'unset')} → {new}"
        for name, new in spec.changed_settings(vm).items()
    ]
    details += [] if vm.is_stranded else spec.firewall_faults(vm)
    size = disk_size(vm.config.get(DISK, ""))
    if size < spec.disk:
        details.append(f"disk {format_size(size)} → {format_size(spec.disk)}")
    elif size > spec.disk:
        builder.notices.append(f"The disk of {key} stays at {format_size(size)}: it cannot shrink.")
    if extra := [name for name in vm.nic_names if name != "net0"]:
        builder.notices.append(
            f"{key} has another NIC ({', '.join(extra)}), on which nothing stops spoofing."
        )
    return details


def _plan_repairs(builder: PlanBuilder, spec: VmSpec, vm: Vm) -> bool:
    """Whether the VM is about to boot."""
    key, record = spec.agent, builder.state.agent(spec.agent)
    changed, details = spec.changed_settings(vm), _differences(builder, spec, vm)
    if is_spare := vm.mark.agent.is_spare:
        details = [f"take the spare VM {vm.vmid}, at {spec.address}"]
        changed.pop("name", None)  # its host name is set as it runs
    due = record.booted != spec.boot_digest or not {*vm.pending, *changed}.isdisjoint(AT_START)
    restart = vm.running and (due or spec.must_grow(vm) or isinstance(builder.request, RestartAgent))
    reasons = {
        f"NIC on {spec.bridge}, firewalled, link up": bool(spec.changed_nic(vm, link_down=False)),
        "operators' keys": record.keys != digest_of(operator_keys(builder.config))
        and "sshkeys" not in changed,
        "pin its host key": not record.host_key,
        "start": not vm.running,
        "restart": restart,
    }
    details += [reason for reason, holds in reasons.items() if holds]
    if details:
        step, needs = StepKind.VM.of(key), vm_needs(builder, key)
        action = actions.ProvideVm(key, vm, "", rebuild=False, restart=restart)
        builder.add(step, "add" if is_spare else "change", details, action, needs, restarts=restart)
    return restart or not vm.running


def _plan_connection(builder: PlanBuilder, key: AgentKey, vm: Vm | None, *, check: bool) -> None:
    """`vm` is None when a fresh clone is on its way."""
    digests, record, workspace = builder.digests, builder.state.agent(key), key.workspace
    template = vm.mark.template if vm else digests.template
    baked = (
        (digests.software, digests.baked_roles(template, key)) if digests.is_current(template) else ("", "")
    )
    software, roles = (record.software, record.roles) if vm and record.software else baked
    inside = builder.observed.guests.get(key) if vm else None
    reported = inside if inside and (inside.mounted or not inside.error) else None
    damaged = bool(reported and not (reported.service and reported.package == digests.guest_package))
    settings = guest_settings(builder.config, builder.state, key, digests.instructions)
    has_settings = (record.settings if vm else "") == settings.digest
    repair_worker = bool(
        has_settings and settings.program and reported and reported.worker != settings.program_checksum
    )
    all_roles, own_roles = software != digests.software or damaged, roles != digests.agents[key]
    probe = bool(vm and key in builder.admitted and not vm.firewall.drops_tagged_frames)
    reasons = {
        "export the vault to it": vm is None or key not in builder.admitted,
        "check that forged frames are stopped": probe,
        "mount ~/kb": vm is None
        or record.mount != builder.state.mount_source(key)
        or bool(inside and not inside.mounted and not inside.error),
        f"install server {digests.guest_package}": all_roles,
        "run its own roles": own_roles and not all_roles,
        "set its program and environment": not has_settings,
        "repair its task worker": repair_worker,
        "find out why it fails": bool(inside and inside.error),
    }
    if inside and inside.error:
        # Not in the step: a guest that varied its words would void every plan that was reviewed.
        builder.notices.append(failure_notice(key, inside))
    details = tuple(reason for reason, holds in reasons.items() if holds)
    if details or check:
        node = builder.state.node_of(key)
        needs = (
            StepKind.VM.of(key),
            StepKind.VAULT.of(workspace),
            StepKind.KEEPER.of(workspace),
            StepKind.NODE.of(node),
            StepKind.NFS_RULE.of(node),
            StepKind.SERVICES.of(workspace),
            StepKind.SERVICE_RULES.of(node),
            *vm_needs(builder, key),
        )
        action = actions.ConnectAgent(key, all_roles, own_roles, probe, repair_worker)
        details += ("check that MCP answers",)
        is_new = vm is None or record.was_spare
        builder.add(StepKind.AGENT.of(key), "add" if is_new else "change", details, action, needs)
