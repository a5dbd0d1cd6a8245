"""NICs and drives: their syntax, and the form in which Proxmox writes them back."""

import re
import secrets
from typing import Any

from kblab.api.formats import matching, parse_options, parse_size, print_options
from kblab.api.params import FLAG, TEXT, Rule, one_of, required

_NIC_MODELS = ("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3")
_UNICAST_MAC = r"(?i)[0-9a-f][02468ace](?::[0-9a-f]{2}){5}"

NIC_OPTIONS = {
    "model": required(one_of(*_NIC_MODELS)),
    "macaddr": Rule(format=matching(_UNICAST_MAC, "value does not look like a valid unicast MAC address")),
    "bridge": Rule(format=matching(r"[\w.-]+", "invalid bridge name '{}'")),
    "firewall": FLAG,
    "link_down": FLAG,
    "mtu": Rule("integer", minimum=1, maximum=65520),
    "queues": Rule("integer", minimum=0, maximum=64),
    "rate": Rule("number", minimum=0),
    "tag": Rule("integer", minimum=1, maximum=4094),
}
IDE_OPTIONS = {
    "file": required(TEXT),
    "import-from": TEXT,
    "aio": one_of("native", "threads", "io_uring"),
    "backup": FLAG,
    "cache": one_of("none", "writethrough", "writeback", "unsafe", "directsync"),
    "discard": one_of("ignore", "on"),
    "format": one_of("raw", "qcow2", "vmdk"),
    "media": one_of("cdrom", "disk"),
    "replicate": FLAG,
    "size": Rule(format=parse_size),
    "ssd": FLAG,
}
SCSI_OPTIONS = IDE_OPTIONS | {"iothread": FLAG}
VIRTIO_OPTIONS = {name: rule for name, rule in SCSI_OPTIONS.items() if name != "ssd"}


def is_nic(key: str) -> bool:
    return key.startswith("net")


def is_drive(key: str) -> bool:
    return re.fullmatch(r"(?:ide|sata|scsi|virtio|unused)[0-9]+", key) is not None


def new_mac() -> str:
    return "BC:24:11:" + secrets.token_bytes(3).hex(":").upper()


def parse_nic(text: str) -> dict[str, Any]:
    spelt_out = re.sub(rf"(^|,)({'|'.join(_NIC_MODELS)})=", r"\1model=\2,macaddr=", text)
    return parse_options(spelt_out, NIC_OPTIONS, "model")


def print_nic(nic: dict[str, Any]) -> str:
    """A NIC that has no MAC gets a new one."""
    options = dict(nic)
    return print_options(f"{options.pop('model')}={options.pop('macaddr', None) or new_mac()}", options)


def parse_drive(text: str) -> dict[str, Any]:
    return parse_options(text, SCSI_OPTIONS, "file")


def print_drive(drive: dict[str, Any]) -> str:
    options = dict(drive)
    return print_options(options.pop("file"), options)


def is_cloud_init(drive: dict[str, Any]) -> bool:
    return re.search(r"[:-]cloudinit(?:\.\w+)?$", drive["file"]) is not None


def is_cdrom(drive: dict[str, Any]) -> bool:
    return drive.get("media") == "cdrom" or is_cloud_init(drive)
