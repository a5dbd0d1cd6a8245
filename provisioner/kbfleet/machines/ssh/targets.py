"""How each machine is reached and recognised, for our own connections and for OpenSSH."""

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import paramiko

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.errors import HostKeyError, UsageError
from kbfleet.machines.ssh.connection import Target
from kbfleet.resources import cache_folder, render
from kbfleet.util.digests import digest_of

KEY_VARIABLE = "KBFLEET_SSH_KEY"
GUEST_OUTPUT_LIMIT = 4 << 20


def key_file(config: FleetConfig) -> Path | None:
    named = os.environ.get(KEY_VARIABLE)
    path = Path(named).expanduser().absolute() if named else config.ssh.key_file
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
    address, port, pinned = config.ssh_address(node), config.nodes[node].port, config.nodes[node].host_key
    advice = f"Copy /etc/ssh/ssh_host_ed25519_key.pub from its console into `nodes.{node}.host_key`."
    keys = [pinned] if pinned else _known_keys(address if port == 22 else f"[{address}]:{port}")
    if not keys:
        raise HostKeyError(f"The SSH host key of node {node} is not known.", advice)
    return Target(f"node {node}", address, port, keys, key_file(config), f"Was it reinstalled? {advice}")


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
    hosts = [(node_alias(node), node_target(config, node), "") for node in nodes]
    hosts += [(key.vm_name, target, node_alias(node)) for key, (node, target) in guests.items()]
    # Named by content, so that a file in use never changes.
    folder = cache_folder(f"ssh/{config.name}-{digest_of(hosts)}")
    files = {
        "known_hosts": "".join(f"{alias} {key}\n" for alias, target, _ in hosts for key in target.host_keys),
        "config": render("ssh_config.j2", hosts=hosts, folder=folder, key_file=key_file(config)),
    }
    for name, text in files.items():
        if not (folder / name).exists() or (folder / name).read_text(encoding="utf-8") != text:
            (folder / name).write_text(text, encoding="utf-8")
    return folder / "config"


def _known_keys(name: str) -> list[str]:
    path = Path.home() / ".ssh" / "known_hosts"
    known = paramiko.HostKeys()
    for line in path.read_text(errors="replace").splitlines() if path.is_file() else []:
        try:
            entry = paramiko.hostkeys.HostKeyEntry.from_line(line)
        except (paramiko.hostkeys.InvalidHostKey, paramiko.SSHException, ValueError):
            continue  # a comment, a certificate authority, or a kind of key that paramiko lacks
        if entry and entry.key:
            for host in entry.hostnames:
                known.add(host, entry.key.get_name(), entry.key)
    return [f"{kind} {key.get_base64()}" for kind, key in (known.lookup(name) or {}).items()]
