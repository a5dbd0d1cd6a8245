"""The files on a VM's NoCloud disc."""

import hashlib
import ipaddress
import itertools
from urllib.parse import unquote

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from kblab.api.errors import failure
from kblab.api.formats import parse_options, split_list
from kblab.api.model.cluster import Cluster
from kblab.api.model.devices import is_cloud_init
from kblab.api.model.vm import Vm
from kblab.api.model.vm_keys import SNIPPET_OPTIONS, parse_ipconfig
from kblab.api.topology import NodeSpec


def ssh_keys(encoded: str) -> list[str]:
    lines = (line.strip() for line in unquote(encoded).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def require_valid_keys(encoded: str) -> None:
    for line in ssh_keys(encoded):
        words = line.split()  # options may stand before the key
        if not any(_is_key(f"{kind} {blob}") for kind, blob in itertools.pairwise(words)):
            raise failure("SSH public key validation error")


def _is_key(text: str) -> bool:
    try:
        load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        return False
    return True


def disc(cluster: Cluster, vm: Vm) -> dict[str, str]:
    if not any(map(is_cloud_init, vm.drives.values())):
        return {}
    snippets = parse_options(vm.config.get("cicustom", ""), SNIPPET_OPTIONS)
    custom = {part: cluster.volume(vm.node, volid)[1].text for part, volid in snippets.items()}
    user = custom.get("user", user_data(vm))
    network = custom.get("network", network_config(vm, cluster.nodes[vm.node].spec))
    return {
        "user-data": user,
        "network-config": network,
        "meta-data": custom.get("meta", meta_data(user, network)),
        "vendor-data": custom.get("vendor", ""),
    }


def meta_data(user: str, network: str) -> str:
    return f"instance-id: {hashlib.sha1((user + network).encode()).hexdigest()}\n"


def user_data(vm: Vm) -> str:
    config = vm.config
    fqdn = config.get("name", f"VM{vm.vmid}")
    if "." not in fqdn and config.get("searchdomain"):
        fqdn += f".{config['searchdomain']}"
    lines = [
        "#cloud-config",
        f"hostname: {fqdn.partition('.')[0]}",
        "manage_etc_hosts: true",
        f"fqdn: {fqdn}",
    ]
    if "ciuser" in config:
        lines.append(f"user: {config['ciuser']}")
    if config.get("ciuser") == "root":
        lines.append("disable_root: False")
    if "cipassword" in config:
        lines.append(f"password: {config['cipassword']}")
    if "sshkeys" in config:
        lines += ["ssh_authorized_keys:", *(f"  - {key}" for key in ssh_keys(config["sshkeys"]))]
    lines += ["chpasswd:", "  expire: False"]
    if config.get("ciuser") != "root":
        lines += ["users:", "  - default"]
    if config.get("ciupgrade", 1):
        lines.append("package_upgrade: true")
    return "\n".join(lines) + "\n"


def network_config(vm: Vm, node: NodeSpec) -> str:
    lines = []
    for nic in vm.nics:
        number = nic.name.removeprefix("net")
        if f"ipconfig{number}" in vm.config:
            lines += ["- type: physical", f"  name: eth{number}", f"  mac_address: '{nic.mac.lower()}'"]
            lines += ["  subnets:", *(f"  {line}" for line in _subnets(vm.config[f"ipconfig{number}"]))]
    servers = split_list(vm.config.get("nameserver", "")) or node.nameservers
    domains = split_list(vm.config.get("searchdomain", "")) or [node.searchdomain]
    lines += ["- type: nameserver", "  address:", *(f"  - '{server}'" for server in servers)]
    lines += ["  search:", *(f"  - '{domain}'" for domain in domains)]
    return "version: 1\nconfig:\n" + "".join(f"    {line}\n" for line in lines)


def _subnets(ipconfig: str) -> list[str]:
    config = parse_ipconfig(ipconfig) or {"ip": "dhcp"}
    lines = []
    if config.get("ip") == "dhcp":
        lines.append("- type: dhcp4")
    elif "ip" in config:
        interface = ipaddress.ip_interface(config["ip"])
        lines += ["- type: static", f"  address: '{interface.ip}'", f"  netmask: '{interface.netmask}'"]
        lines += [f"  gateway: '{config['gw']}'"] if "gw" in config else []
    if config.get("ip6") in ("dhcp", "auto"):
        lines.append("- type: dhcp6" if config["ip6"] == "dhcp" else "- type: ipv6_slaac")
    elif "ip6" in config:
        lines += ["- type: static6", f"  address: '{config['ip6']}'"]
        lines += [f"  gateway: '{config['gw6']}'"] if "gw6" in config else []
    return lines
