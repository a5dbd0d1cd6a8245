"""Starts the lab, and writes a fleet file for it. To the rest of kbfleet it is a Proxmox like any other."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kbfleet.config.schema import StorageConfig
from kbfleet.domain.privileges import pveum_commands
from kbfleet.errors import KbfleetError, UsageError
from kblab import lifecycle
from kblab.errors import LabError
from kblab.lifecycle import RELEASES, Status
from kblab.model.server import CURRENT_MODELS, KEY_PREFIX
from kblab.state import CEPH_STORAGE, LabInfo
from kbvault.text.yaml import emit
from kbwire.programs import PROGRAMS

FLEET_NAME = "lab"
HEADER = "# A fleet for the lab, written by `kbfleet lab up`. It is good until `kbfleet lab down`.\n"
PATIENCE = 4


@contextmanager
def _as_kbfleet_errors() -> Iterator[None]:
    try:
        yield
    except LabError as error:
        raise KbfleetError(error.message, error.hint) from error


def start(
    version: str = "9", say: Callable[[str], None] = print, *, stock: bool = False, cluster: bool = False
) -> LabInfo:
    """Start the lab, unless it is running. Its token is the one that the manual has operators make.

    With `stock` its guest image is the untrimmed one, which boots through firmware and GRUB.
    With `cluster` it has two nodes, and its fleet lies on their Ceph.
    """
    if version not in RELEASES:
        raise UsageError(f"The lab cannot play Proxmox {version!r}.", f"Choose {' or '.join(RELEASES)}.")
    storage = StorageConfig()
    vms, nodes = (CEPH_STORAGE, 2) if cluster else (storage.vms, 1)
    commands = pveum_commands(version, FLEET_NAME, vms, storage.images, nodes=nodes)
    with _as_kbfleet_errors():
        return lifecycle.up(version, commands, say, stock=stock, cluster=cluster)


def stop(*, keep_logs: bool = False) -> bool:
    """Stop the lab, and return whether it was running."""
    with _as_kbfleet_errors():
        return lifecycle.down(keep_logs=keep_logs)


def status() -> Status | None:
    with _as_kbfleet_errors():
        return lifecycle.status()


def new_model_key() -> str:
    return KEY_PREFIX + secrets.token_hex(16)


def default_fleet_file(info: LabInfo) -> Path:
    return Path(info.folder, "fleet.yml")


def check_replaceable(path: Path) -> None:
    """Refuse a place where writing the lab's fleet file would fail, or destroy someone's own."""
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.", "Make it, or name another file.")
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(HEADER.encode())):
        raise UsageError(f"{path} exists, and the lab did not write it.", "Name another file.")


def write_fleet_file(info: LabInfo, path: Path | None = None) -> Path:
    """Write the lab's workspaces and agents. A file already written for this very lab keeps its edits."""
    path = path or default_fleet_file(info)
    check_replaceable(path)
    token_file = Path(info.folder, "token")
    with open(token_file, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(info.tokens[0] + "\n")
    if not (path.exists() and info.fingerprint.encode() in path.read_bytes()):
        _write(path, _fleet(info, token_file))
    return path


def declare_programs(info: LabInfo, file: Path, programs: Mapping[str, str]) -> None:
    """Leave one workspace, with no egress, whose agents have these programs and the scripted model."""
    apis = sorted({PROGRAMS[program].apis[0] for program in programs.values()})
    services = {api: {"url": info.model_url, "ca_file": info.model_ca_file} for api in apis}
    agents = {
        name: {"program": program, "memory": f"{PROGRAMS[program].memory_gib}G"}
        for name, program in programs.items()
    }
    for agent in agents.values():
        if (program := PROGRAMS[agent["program"]]).needs_model:
            agent["model"] = CURRENT_MODELS[next(api for api in apis if api in program.apis)]
    workspace = {"vault_size": "256M", "egress": "none", "services": apis, "agents": agents}
    workspace["defaults"] = {"packages": ["jq"]}
    settings = _fleet(info, Path(info.folder, "token")) | {"services": services}
    _write(file, settings | {"workspaces": {"atelier": workspace}})


def _write(path: Path, settings: dict[str, Any]) -> None:
    path.write_text(f"{HEADER}{emit.block(emit.simple(settings), '', '  ').lstrip()}\n", encoding="utf-8")


def _fleet(info: LabInfo, token_file: Path) -> dict[str, Any]:
    logins = {info.node: {"port": info.ssh_port, "host_key": info.host_key}, **info.other_nodes}
    settings: dict[str, Any] = {
        "version": 1,
        "name": FLEET_NAME,
        "proxmox": {"url": info.api_url, "fingerprint": info.fingerprint, "token_file": str(token_file)},
        "nodes": {name: {"address": info.ssh_address, **login} for name, login in logins.items()},
        "ssh": {"operators": {"lab": info.public_key}, "key_file": info.key_file},
        "network": {"nameservers": [info.nameserver]},
        "image": {"url": info.image_url, "checksum": info.image_sha256},
        "defaults": {"cores": 1, "memory": "1G", "disk": "4G"},
        "limits": {"boots": info.cores, "patience": PATIENCE},
        "workspaces": {
            "atelier": {
                "vault_size": "256M",
                "defaults": {"program": {"command": "bash"}},
                "agents": {"alice": {}, "bob": {}},
            },
            "labo": {
                "language": "fr",
                "vault_size": "256M",
                "backing": "lvm-thin:pve/data",
                "agents": {"carol": {}},
            },
        },
    }
    if info.other_nodes:
        settings["storage"] = {"vms": CEPH_STORAGE, "vaults": f"rbd:{CEPH_STORAGE}"}
        del settings["workspaces"]["labo"]  # it is there to show a vault on a node's own disk
    return settings
