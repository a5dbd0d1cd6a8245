"""How each machine is reached and recognised, for our own connections and for OpenSSH."""

import getpass
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import paramiko

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import BastionConfig, FleetConfig, NodeConfig
from kbfleet.errors import HostKeyError, UsageError
from kbfleet.machines.ssh.connection import Target
from kbfleet.machines.ssh.user_config import configured_target, known_keys, known_name
from kbfleet.resources import cache_folder, render
from kbfleet.util.digests import digest_of

KEY_VARIABLE = "KBFLEET_SSH_KEY"
GUEST_OUTPUT_LIMIT = 4 << 20


def key_file(config: FleetConfig) -> Path | None:
    return chosen_key_file(config.ssh.key_file)


def chosen_key_file(declared: Path | None) -> Path | None:
    named = os.environ.get(KEY_VARIABLE)
    path = Path(named).expanduser().absolute() if named else declared
    if path and not path.is_file():
        raise UsageError(f"There is no SSH key at {path}.", f"Set {KEY_VARIABLE} to your own private key.")
    return path


def private_key_files(config: FleetConfig) -> list[Path]:
    usual = (Path.home() / ".ssh" / f"id_{kind}" for kind in ("rsa", "ecdsa", "ed25519"))
    return [named] if (named := key_file(config)) else [file for file in usual if file.is_file()]


def own_keys(config: FleetConfig) -> frozenset[str]:
    keys: list[paramiko.PKey] = []
    with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
        keys += agent.get_keys()
    for file in private_key_files(config):
        with suppress(OSError, TypeError, ValueError, paramiko.SSHException):  # it has a passphrase
            keys.append(paramiko.PKey.from_path(file))
    return frozenset(f"{key.get_name()} {key.get_base64()}" for key in keys)


def node_target(config: FleetConfig, node: str) -> Target:
    target = target_of(node, config.nodes[node], config.ssh_address(node), key_file(config))
    require_host_keys(target, _host_key_advice(node))
    return target


def target_of(node: str, own: NodeConfig, usual_address: str, key: Path | None) -> Target:
    if own.ssh_host:
        usual = configured_target(own.ssh_host, key)
    else:
        usual = _plain_target(usual_address, own.port, key)
    address, port = own.address or usual.address, own.port if "port" in own.model_fields_set else usual.port
    if (address, port) != (usual.address, usual.port):
        usual = replace(usual, address=address, port=port, host_keys=known_keys(known_name(address, port)))
    return replace(
        usual,
        label=f"node {node}",
        host_keys=[own.host_key] if own.host_key else usual.host_keys,
        changed_key_hint=f"Was it reinstalled? {_host_key_advice(node)}",
        user=own.user or usual.user,
        bastion=_bastion_target(own.bastion, key) if own.bastion else usual.bastion,
    )


def require_host_keys(target: Target, advice: str) -> None:
    for hop in route_to(target):
        if not hop.host_keys:
            usual = "Log in to it once with `ssh`, or set its `host_key`."
            hint = (advice if hop is target else "") or usual
            raise HostKeyError(f"The SSH host key of {hop.label} is not known.", hint)


def _host_key_advice(node: str) -> str:
    return f"Copy /etc/ssh/ssh_host_ed25519_key.pub from its console into `nodes.{node}.host_key`."


def route_to(target: Target) -> list[Target]:
    """List the machines on the way, the nearest first and `target` last."""
    return [*(route_to(target.bastion) if target.bastion else ()), target]


def _plain_target(address: str, port: int, key: Path | None) -> Target:
    return Target(f"bastion {address}", address, port, known_keys(known_name(address, port)), key)


def _bastion_target(bastion: BastionConfig, key: Path | None) -> Target:
    target = _plain_target(bastion.address, bastion.port, key)
    keys = [bastion.host_key] if bastion.host_key else target.host_keys
    return replace(target, host_keys=keys, user=bastion.user or getpass.getuser())


def guest_target(config: FleetConfig, name: str, address: str, host_key: str) -> Target:
    hint = f"Something on the VM replaced it. `kbfleet agent rebuild {name}` makes a clean one."
    return Target(
        name, address, 22, [host_key] if host_key else [], key_file(config), hint, GUEST_OUTPUT_LIMIT
    )


def node_alias(node: str) -> str:
    return f"{node}.node"  # no VM name has a dot


def write_ssh_config(
    config: FleetConfig, nodes: list[str], guests: Mapping[AgentKey, tuple[str, Target]]
) -> Path:
    """Write an OpenSSH configuration for these nodes, and for these guests by key, each with its node."""
    hosts: list[tuple[str, Target, str]] = []
    for node in nodes:
        route = route_to(node_target(config, node))
        aliases = [*(f"{node}.bastion{number}" for number in range(1, len(route))), node_alias(node)]
        hosts += zip(aliases, route, ["", *aliases], strict=False)
    hosts += [(key.vm_name, target, node_alias(node)) for key, (node, target) in guests.items()]
    # Named by content, so that a file in use never changes.
    folder = cache_folder(f"ssh/{config.name}-{digest_of(hosts)}")
    files = {
        "known_hosts": "".join(f"{alias} {key}\n" for alias, target, _ in hosts for key in target.host_keys),
        "config": render("ssh_config.j2", hosts=hosts, folder=folder),
    }
    for name, text in files.items():
        if not (folder / name).exists() or (folder / name).read_text(encoding="utf-8") != text:
            (folder / name).write_text(text, encoding="utf-8")
    return folder / "config"
