"""What a VM should be, and how an existing one differs."""

from dataclasses import dataclass
from urllib.parse import quote, unquote

from kbfleet.config.agent_key import NO_AGENT, AgentKey
from kbfleet.config.schema import AgentConfig, FleetConfig
from kbfleet.config.values import MIB
from kbfleet.domain.firewall import INTERNET_RULE, Rule, guest_rules
from kbfleet.domain.marks import Mark
from kbfleet.domain.network import bridge_name, gateway, network_context
from kbfleet.domain.node_services import services_of_agent
from kbfleet.domain.observed import Vm
from kbfleet.domain.property_strings import disk_size, is_on, join_properties, properties
from kbfleet.domain.state import State
from kbfleet.util.digests import digest_of

DISK = "scsi0"
# What every clone inherits. The display stays Proxmox's default, because the image's GRUB draws on one.
TEMPLATE_HARDWARE = {
    DISK: "{storage}:0,import-from={image},discard=on",
    "scsi1": "{storage}:cloudinit",  # on IDE, a cloud kernel may find it too late, or not at all
    "scsihw": "virtio-scsi-single",
    "boot": f"order={DISK}",
    "serial0": "socket",  # without one, Debian's images can panic after a resize
    "ostype": "l26",
    "net0": "virtio,bridge={bridge},firewall=1,link_down=1",
}
# What a running VM takes up only when Proxmox starts it again.
AT_START = ("name", "cores", "cpu", "memory", "ipconfig0", "nameserver", "agent")
_DEFAULT_KEYS = {"agent": "enabled", "cpu": "cputype", "memory": "current"}


@dataclass(frozen=True)
class VmSpec:
    agent: AgentKey  # empty for the VM that becomes a template
    address: str
    bridge: str
    disk: int
    settings: dict[str, str]
    rules: tuple[Rule, ...]

    @property
    def boot_digest(self) -> str:
        return digest_of([self.settings[key] for key in AT_START], self.disk)

    def changed_settings(self, vm: Vm) -> dict[str, str]:
        changed = {
            key: value
            for key, value in self.settings.items()
            if _meaning(key, vm.config.get(key, "")) != _meaning(key, value)
        }
        if vm.mark.agent != self.agent:
            mark = Mark(vm.mark.fleet, vm.vmid, vm.mark.template, self.agent)
            changed["description"] = mark.written_into(vm.config["description"])
        return changed

    def changed_nic(self, vm: Vm, *, link_down: bool) -> dict[str, str]:
        nic = vm.nic
        wired = nic.get("bridge") == self.bridge and is_on(nic.get("firewall"))
        if wired and is_on(nic.get("link_down")) == link_down:
            return {}
        return {
            "net0": nic_text(vm, "net0", bridge=self.bridge, firewall="1", link_down="1" if link_down else "")
        }

    def must_grow(self, vm: Vm) -> bool:
        return disk_size(vm.config.get(DISK, "")) < self.disk

    def firewall_faults(self, vm: Vm) -> list[str]:
        firewall = vm.firewall
        faults = [f"firewall option {key} → {value}" for key, value in firewall.wrong_options().items()]
        if firewall.sources != frozenset([self.address]):
            faults.append(f"anti-spoofing address → {self.address}")
        if not firewall.drops_tagged_frames:
            faults.append("drop VLAN-tagged frames (layer2_protocols → ARP)")
        if firewall.rules != self.rules:
            faults.append("firewall rules")
        had, has = (INTERNET_RULE in rules for rules in (firewall.rules, self.rules))
        if had != has:
            faults.append("reaches the internet" if has else "no longer reaches the internet (`egress`)")
        return faults


def nic_text(vm: Vm, name: str, **changes: str) -> str:
    """Write a NIC's settings with changes, where an empty value removes a key.

    The MAC is kept: Proxmox would draw a new one.
    """
    nic = properties(vm.config.get(name, "virtio"), "model") | changes
    return join_properties({key: value for key, value in nic.items() if value})


def operator_keys(config: FleetConfig) -> list[str]:
    return [f"{key} {owner}" for owner, key in sorted(config.ssh.operators.items())]


def spare_size(config: FleetConfig) -> AgentConfig:
    return config.defaults.sized_for_program().model_copy(update={"power": "running"})


def agent_spec(config: FleetConfig, state: State, key: AgentKey) -> VmSpec:
    context = network_context(config, state, state.node_of(key))
    if key.is_spare:
        return _spec(config, key, state.agent(key).address, spare_size(config), guest_rules(context, "none"))
    workspace, name, declared = key.workspace, key.name, config.workspaces[key.workspace]
    rules = guest_rules(context, declared.egress, services_of_agent(config, key))
    return _spec(config, key, state.agent(key).address, config.agent(workspace, name), rules)


def builder_spec(config: FleetConfig, state: State, node: str) -> VmSpec:
    # A clone's disk cannot be smaller than its template's.
    disks = [config.agent(key.workspace, key.name).disk for key in config.agent_keys]
    size = config.defaults.model_copy(update={"disk": min([config.defaults.disk, *disks])})
    rules = guest_rules(network_context(config, state, node), config.template.egress)
    return _spec(config, NO_AGENT, state.nodes[node].builder_address, size, rules)


def _spec(
    config: FleetConfig, key: AgentKey, address: str, size: AgentConfig, rules: tuple[Rule, ...]
) -> VmSpec:
    settings = {
        "name": key.vm_name or f"{config.name}-template",
        "cores": str(size.cores),
        "cpu": size.cpu,
        "memory": str(size.memory // MIB),
        "onboot": "1" if key and size.power == "running" else "0",
        "agent": "1",
        "ciuser": "root",
        "ciupgrade": "0",
        # Proxmox wants this value percent-encoded, on top of the form's own encoding.
        "sshkeys": quote("\n".join(operator_keys(config)), safe=""),
        "ipconfig0": f"ip={address}/{config.network.subnet.prefixlen},gw={gateway(config)}",
        "nameserver": " ".join(map(str, config.network.nameservers)),
        "searchdomain": "kbfleet.internal",  # else the node's own is handed to the guest
    }
    return VmSpec(key, address, bridge_name(config), size.disk, settings, rules)


def _meaning(key: str, value: str) -> object:
    if key in _DEFAULT_KEYS:
        return properties(value, _DEFAULT_KEYS[key]).get(_DEFAULT_KEYS[key])
    if key == "sshkeys":
        return unquote(value).split()
    if key == "onboot":
        return is_on(value)
    return properties(value) if key == "ipconfig0" else value
