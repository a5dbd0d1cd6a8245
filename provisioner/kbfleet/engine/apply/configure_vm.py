"""Bringing a VM to its specification, and starting it safely: the same for agents and template builds."""

from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.config.values import MIB
from kbfleet.domain.firewall import REMINDER
from kbfleet.domain.observed import Vm
from kbfleet.domain.property_strings import is_on
from kbfleet.domain.vm_spec import DISK, VmSpec
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.errors import SshError
from kbfleet.machines.guest import Guest
from kbfleet.proxmox.firewall import add_rule, read_firewall, write_firewall
from kbfleet.proxmox.guest_agent import BOOT_SECONDS


def configure_vm(context: ApplyContext, vm: Vm, spec: VmSpec, *, hold_link: bool) -> Vm:
    """Bring a VM's firewall, settings and disk to its specification.

    With `hold_link` a stopped VM gets its link down, so that it can boot during the firewall's delay.
    """

    def attempt() -> Vm:
        now = _note_tightening(context, context.vms.reread(vm), spec)
        write_firewall(context.api, now.path, now.firewall, spec.address, spec.rules)
        if not now.firewall.drops_tagged_frames:
            _drop_tagged_frames(context, now)
        link_down = is_on(now.nic.get("link_down")) or (hold_link and not now.running)
        if changes := spec.changed_settings(now) | spec.changed_nic(now, link_down=link_down):
            context.api.put(f"{now.path}/config", digest=now.config.get("digest"), **changes)
        if spec.must_grow(now):
            context.vms.wait_task(
                context.api.put(f"{now.path}/resize", disk=DISK, size=f"{spec.disk // MIB}M")
            )
        return replace(now, config={**now.config, **changes})

    shaped = context.api.retry(attempt)
    context.firewall.note_write(spec.address)
    return shaped


def _note_tightening(context: ApplyContext, vm: Vm, spec: VmSpec) -> Vm:
    """Leave a reminder if the VM may have connections that its new firewall forbids."""
    has_run = spec.agent and context.state.agent(spec.agent).booted and not vm.mark.agent.is_spare
    is_widened = is_on(vm.nic.get("firewall")) and vm.firewall.is_only_widened_by(spec.rules)
    if not has_run or is_widened or REMINDER in vm.firewall.rules:
        return vm
    add_rule(context.api, vm.path, REMINDER, enabled=False)
    return replace(vm, firewall=replace(vm.firewall, rules=(REMINDER, *vm.firewall.rules)))


def _drop_tagged_frames(context: ApplyContext, vm: Vm) -> None:
    context.machines.node(vm.node).drop_tagged_frames(vm.vmid)
    context.clock.wait_for(
        f"Proxmox to read `layer2_protocols: ARP` in the firewall of VM {vm.vmid}",
        lambda: read_firewall(context.api, vm.path).drops_tagged_frames,
        seconds=20 * context.clock.pace,
        hint=f"Check that `nodes.{vm.node}.address` leads to that node, and that /etc/pve is mounted there.",
    )


def raise_link(context: ApplyContext, vm: Vm, spec: VmSpec, track: Tracker) -> None:
    """Raise a VM's link once its firewall is in force: a flow opened earlier would outlive the firewall."""
    if not is_on(vm.nic.get("link_down")):
        return
    context.firewall.wait(spec.address, track)
    if spec.agent and not spec.agent.is_spare:
        _await_rules(context, vm, spec.agent)

    def attempt() -> None:
        now = context.vms.reread(vm)
        if not now.quarantined and (change := spec.changed_nic(now, link_down=False)):
            context.api.put(f"{now.path}/config", digest=now.config.get("digest"), **change)

    context.api.retry(attempt)


def _await_rules(context: ApplyContext, vm: Vm, key: AgentKey) -> None:
    """A VM that may have moved has run an agent's code, and its node may never have loaded its rules."""
    record = context.state.workspaces[key.workspace]
    if not (record.agents[key.name].host_key and parse_backing(record.backing).is_shared):
        return
    machine, node = context.machines.node(vm.node), context.observed.nodes[vm.node]
    context.clock.wait_for(
        f"{vm.node} to load the firewall of {key}",
        lambda: machine.has_rules_of(vm.vmid, nftables=node.uses_nftables),
        seconds=60 * context.clock.pace,
        hint=f"Its link stays down. Check `pve-firewall status` on {vm.node}.",
    )


def await_ssh(context: ApplyContext, guest: Guest, name: str, *, booting: bool) -> str:
    return context.clock.wait_for(
        f"SSH on {name}",
        guest.greet,
        seconds=BOOT_SECONDS if booting else 20,
        tolerate=SshError,
        hint="Look at its console in Proxmox; restart or rebuild it if it is stuck.",
    )
