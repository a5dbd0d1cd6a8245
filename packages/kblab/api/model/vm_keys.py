"""The VM configuration keys that the lab knows: their syntax, and who may set them."""

from dataclasses import replace
from typing import Any

from kblab.api import formats
from kblab.api.formats import list_of, matching, options_rule, parse_options
from kblab.api.model import devices
from kblab.api.params import COUNT, FLAG, TEXT, Rule, find_rule, one_of, required

AGENT_OPTIONS = {"enabled": required(FLAG), "fstrim_cloned_disks": FLAG, "type": one_of("virtio", "isa")}
MEMORY_OPTIONS = {"current": Rule("integer", required=True, minimum=16)}
CPU_OPTIONS = {"cputype": TEXT, "flags": TEXT, "hidden": FLAG}
VGA_OPTIONS = {"type": one_of("std", "none", "qxl", "virtio", "serial0"), "memory": COUNT}
BOOT_OPTIONS = {"legacy": Rule(pattern="[acdn]{1,4}"), "order": TEXT}
SNIPPET_OPTIONS = dict.fromkeys(
    ("user", "network", "meta", "vendor"),
    Rule(format=matching(r"[\w.-]+:.+", "unable to parse volume ID '{}'")),
)
_IP_OPTIONS = {
    "ip": Rule(format=lambda value: value == "dhcp" or formats.cidr(value)),
    "gw": Rule(format=formats.ip_address, requires="ip"),
    "ip6": Rule(format=lambda value: value in ("dhcp", "auto") or formats.cidr(value)),
    "gw6": Rule(format=formats.ip_address, requires="ip6"),
}
_POSITIVE = Rule("integer", minimum=1)


def parse_ipconfig(text: str) -> dict[str, Any]:
    config = parse_options(text, _IP_OPTIONS)
    if "gw" in config and config["ip"] == "dhcp":
        raise ValueError("gateway specified together with DHCP")
    return config


_CPU = {
    "cores": _POSITIVE,
    "sockets": _POSITIVE,
    "vcpus": _POSITIVE,
    "cpu": options_rule(CPU_OPTIONS, "cputype"),
    "cpulimit": Rule("number", minimum=0, maximum=128),
    "cpuunits": Rule("integer", minimum=1, maximum=262144),
    "numa": FLAG,
}
_MEMORY = {"memory": options_rule(MEMORY_OPTIONS, "current"), "balloon": COUNT}
_OPTIONS = {
    "name": Rule(format=formats.dns_name),
    "description": Rule(max_length=8192),
    "tags": Rule(format=list_of(matching(r"(?i)[a-z0-9_][a-z0-9_+.-]*", "invalid characters in tag"))),
    "agent": options_rule(AGENT_OPTIONS, "enabled"),
    "bios": one_of("seabios", "ovmf"),
    "onboot": FLAG,
    "ostype": one_of("other", "l24", "l26"),
    "protection": FLAG,
    "startup": options_rule({"order": COUNT, "up": COUNT, "down": COUNT}, "order"),
}
_HARDWARE = {
    "scsihw": one_of("lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"),
    "vga": options_rule(VGA_OPTIONS, "type"),
    "machine": options_rule({"type": Rule(pattern=r"q35|pc(-[\w.+-]+)?")}, "type"),
    "serial[n]": Rule(pattern=r"/dev/.+|socket", slots=4),
    "kvm": FLAG,
    "tablet": FLAG,
}
_DISKS = {
    "boot": options_rule(BOOT_OPTIONS, "legacy"),
    "ide[n]": options_rule(devices.IDE_OPTIONS, "file", slots=4),
    "sata[n]": options_rule(devices.IDE_OPTIONS, "file", slots=6),
    "scsi[n]": options_rule(devices.SCSI_OPTIONS, "file", slots=31),
    "virtio[n]": options_rule(devices.VIRTIO_OPTIONS, "file", slots=16),
    "unused[n]": options_rule({"file": required(TEXT)}, "file", slots=100),
}
_NETWORK = {"net[n]": Rule(format=devices.parse_nic, slots=32)}
_CLOUD_INIT = {
    "ciuser": TEXT,
    "cipassword": TEXT,
    "ciupgrade": FLAG,
    "citype": one_of("nocloud"),
    "cicustom": options_rule(SNIPPET_OPTIONS),
    "sshkeys": Rule(format=matching(r"[-%a-zA-Z0-9_.!~*'()]*", "invalid urlencoded string: {}")),
    "ipconfig[n]": Rule(format=parse_ipconfig, slots=32),
    "nameserver": Rule(format=list_of(lambda value: ":" in value or formats.dns_name(value))),
    "searchdomain": TEXT,
}
_ROOT_ONLY = {
    "lock": one_of("backup", "clone", "create", "migrate", "rollback", "snapshot", "suspended"),
    "args": TEXT,
    "hookscript": TEXT,
}

_PRIVILEGES = (
    (_CPU, ("VM.Config.CPU",)),
    (_MEMORY, ("VM.Config.Memory",)),
    (_OPTIONS, ("VM.Config.Options",)),
    (_HARDWARE, ("VM.Config.HWType",)),
    (_DISKS, ("VM.Config.Disk",)),
    (_NETWORK, ("VM.Config.Network",)),
    (_CLOUD_INIT, ("VM.Config.Cloudinit", "VM.Config.Network")),
    (_ROOT_ONLY, ()),
)

KEYS = {name: rule for group, _ in _PRIVILEGES for name, rule in group.items()}
CONFIG_DIGEST = replace(formats.DIGEST, max_length=40)


def privileges_for(key: str) -> tuple[str, ...]:
    """Any one of these allows the key to be set; with none, only root may."""
    return next(privileges for group, privileges in _PRIVILEGES if find_rule(group, key))


def applies_while_running(key: str) -> bool:
    at_once = ("name", "description", "tags", "onboot", "protection", "startup", "lock", "hookscript")
    hot_plugged = devices.is_nic(key) or devices.is_drive(key)
    return key in at_once or hot_plugged or find_rule(_CLOUD_INIT, key) is not None


def normalise(key: str, value: Any) -> Any:
    """The value as it will be read back. Drives are settled once their volumes exist."""
    if devices.is_nic(key):
        return devices.print_nic(devices.parse_nic(value))
    if key == "tags":
        return ";".join(sorted(set(formats.split_list(value.lower()))))
    if key == "description":
        return value.rstrip()
    return value
