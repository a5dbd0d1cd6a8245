"""Fills in the answers of `kbfleet init` from the node itself."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Any

from kbfleet.config.addresses import API_PORT, check_nameserver
from kbfleet.config.schema import MAX_NAMESERVERS
from kbfleet.config.starter import Answers
from kbfleet.domain.property_strings import is_on
from kbfleet.errors import NotFoundError
from kbfleet.machines.scripts import python_script
from kbfleet.machines.ssh import Shell
from kbfleet.workflows.first_run.debian_image import newest_image

SUBNETS = [f"10.{n}.0.0/22" for n in range(77, 100)] + [f"172.{n}.240.0/22" for n in range(16, 32)]
THIN_STORAGES = ("lvmthin", "zfspool", "rbd")  # where a clone is instant
FILE_STORAGES = ("dir", "nfs", "cifs", "cephfs", "btrfs")


@dataclass(frozen=True)
class Survey:
    answers: Answers
    version: str
    unknown: dict[str, str]  # why each of these settings is still to be filled in


def survey_node(shell: Shell, address: str, login: dict[str, Any], given: Answers, mirror: str) -> Survey:
    """What the operator has given is kept."""
    found = json.loads(shell.run(python_script("node_survey", str(API_PORT))).stdout)
    active = [storage for storage in found["storages"] if is_on(storage.get("active", 1))]
    resolvers = _usable(found["resolvers"])[:MAX_NAMESERVERS]
    image_url, checksum, no_image = given.image_url, given.checksum, "--image-url came without --checksum."
    if not image_url:
        try:
            image_url, checksum = newest_image(mirror)
        except NotFoundError as error:
            no_image = error.message
    answers = given._replace(
        url=given.url or f"https://{f'[{address}]' if ':' in address else address}:{API_PORT}",
        nodes=list(dict.fromkeys([found["name"], *(given.nodes or ())])),
        fingerprint=given.fingerprint or found["fingerprint"] or None,
        image_url=image_url,
        checksum=checksum,
        nameservers=given.nameservers or resolvers,
        storage=given.storage or _vm_storage(active),
        image_storage=_image_storage(active),
        subnet=_free_subnet([*found["routes"], *resolvers]),
        login=login,
    ).checked()
    reasons = {
        "proxmox.fingerprint": (answers.fingerprint, f"Port {API_PORT} does not answer on the node."),
        "storage.vms": (answers.storage, "No active storage takes VM disks."),
        "storage.images": (answers.image_storage, "No active storage holds files."),
        "network.nameservers": (answers.nameservers, "The node has no resolver that a VM could reach."),
        "network.subnet": (answers.subnet, "The node has a route to every private subnet that was tried."),
        "image": (answers.checksum, no_image),
    }
    return Survey(answers, found["version"], {key: why for key, (value, why) in reasons.items() if not value})


def _usable(resolvers: Iterable[str]) -> list[str]:
    usable = []
    for resolver in resolvers:
        with suppress(ValueError):
            usable.append(str(check_nameserver(resolver)))
    return usable


def _vm_storage(storages: list[dict[str, Any]]) -> str:
    fit = [storage for storage in storages if "images" in storage["content"].split(",")]
    best = max(fit, key=lambda one: (one["type"] in THIN_STORAGES, int(one.get("avail", 0))), default=None)
    return str(best["storage"]) if best else ""


def _image_storage(storages: list[dict[str, Any]]) -> str:
    fit = [storage for storage in storages if storage["type"] in FILE_STORAGES]
    best = max(fit, key=lambda one: ("import" in one["content"], one["storage"] == "local"), default=None)
    return str(best["storage"]) if best else ""


def _free_subnet(routes: Iterable[str]) -> str:
    known = [IPv4Network(route, strict=False) for route in routes if route != "default"]
    taken = [network for network in known if network.prefixlen >= 8]  # wider ones are a VPN's default route
    return next((one for one in SUBNETS if not any(map(IPv4Network(one).overlaps, taken))), "")
