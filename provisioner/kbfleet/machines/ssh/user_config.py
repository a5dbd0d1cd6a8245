"""The operator's own SSH files: ~/.ssh/config and the known hosts."""

import getpass
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import paramiko

from kbfleet.config.addresses import check_host, check_word
from kbfleet.errors import UsageError
from kbfleet.machines.ssh.connection import Target

_MOST_HOPS = 8


def configured_target(alias: str, key_file: Path | None) -> Target:
    """Describe a Host as `ssh` would reach it. Its `host_keys` are those that are known, if any."""
    path = Path.home() / ".ssh" / "config"
    try:
        return _target(paramiko.SSHConfig.from_text(path.read_text("utf-8-sig")), alias, key_file, _MOST_HOPS)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise UsageError(
            f"Cannot take Host {alias} from {path}: {str(error).rstrip('.')}.",
            "Mend it, or give the node's `address`, `user` and `bastion` in place of `ssh_host`.",
        ) from None


def _target(config: paramiko.SSHConfig, hop: str, key_file: Path | None, hops_left: int) -> Target:
    """`hop` is [USER@]HOST[:PORT], as in ProxyJump."""
    given = urlsplit("ssh://" + hop.removeprefix("ssh://"))
    found = config.lookup(re.sub(r"^.*@|:\d+$", "", given.netloc))
    if found.get("proxycommand"):
        raise ValueError("it has a ProxyCommand, and only ProxyJump is followed")
    if not hops_left:
        raise ValueError("its ProxyJump goes round in a circle")
    address, port = check_host(found["hostname"]), given.port or int(found.get("port", 22))
    files = [Path(name).expanduser() for name in found.get("userknownhostsfile", "").split()]
    keys = known_keys(found.get("hostkeyalias") or known_name(address, port), files)
    identities = (Path(name).expanduser() for name in found.get("identityfile", ()))
    identity = next((file for file in identities if file.is_file()), key_file)
    bastion, jumps = None, found.get("proxyjump", "none")
    for jump in jumps.split(",") if jumps.lower() != "none" else ():
        following = _target(config, jump.strip(), key_file, hops_left - 1)
        bastion = replace(following, bastion=bastion or following.bastion)
    user = check_word(given.username or found.get("user") or getpass.getuser())
    return Target(f"bastion {address}", address, port, keys, identity, user=user, bastion=bastion)


def known_name(address: str, port: int) -> str:
    return address if port == 22 else f"[{address}]:{port}"


def known_keys(name: str, files: Sequence[Path] = ()) -> list[str]:
    known = paramiko.HostKeys()
    for path in files or [Path.home() / ".ssh" / "known_hosts"]:
        for line in path.read_text(errors="replace").splitlines() if path.is_file() else []:
            try:
                entry = paramiko.hostkeys.HostKeyEntry.from_line(line)
            except (paramiko.hostkeys.InvalidHostKey, paramiko.SSHException, ValueError):
                continue  # a comment, a certificate authority, or a kind of key that paramiko lacks
            if entry and entry.key:
                for host in entry.hostnames:
                    known.add(host, entry.key.get_name(), entry.key)
    return [f"{kind} {key.get_base64()}" for kind, key in (known.lookup(name) or {}).items()]
