"""The way to a node that no fleet file names yet."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import paramiko
from pydantic import ValidationError

from kbfleet.config.schema import NodeConfig
from kbfleet.errors import UsageError
from kbfleet.machines.ssh.connection import SshConnection, Target
from kbfleet.machines.ssh.targets import chosen_key_file, require_host_keys, target_of


def find_node(
    where: str, host_key: str | None, trust: Callable[[str], None]
) -> tuple[dict[str, Any], Target]:
    """Return the node's settings for the fleet file, and how to connect. `where` is [USER@]HOST[:PORT].

    `trust` is given the fingerprint of a host key that is not known, and raises to refuse it.
    """
    parts = re.fullmatch(r"(?:(?P<user>[^@]+)@)?(?P<address>[^@]+?)(?::(?P<port>\d{1,5}))?", where.strip())
    given = {**(parts.groupdict() if parts else {"address": where}), "host_key": host_key}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value}
    if "port" in settings:
        settings["port"] = int(settings["port"])
    if _is_configured(settings.setdefault("address", "")):
        settings["ssh_host"] = settings.pop("address")
    try:
        node = NodeConfig.model_validate(settings)
    except ValidationError as error:
        option = "--host-key" if error.errors()[0]["loc"] == ("host_key",) else "--ssh"
        raise UsageError(
            f"{option}: {error.errors()[0]['msg'].removeprefix('Value error, ')}",
            "Give --ssh as [USER@]HOST[:PORT], and --host-key as the line of a .pub file.",
        ) from None
    target = target_of(where, node, node.address or "", chosen_key_file(None))
    if target.bastion:
        require_host_keys(target.bastion, "")
    with closing(SshConnection(target)) as shell:
        shown = shell.host_key()
    if not target.host_keys:
        trust(paramiko.PKey.from_type_string(*_decoded(shown)).fingerprint)
    return settings | {"host_key": shown}, replace(target, host_keys=[shown])


def _decoded(key: str) -> tuple[str, bytes]:
    blob = paramiko.pkey.PublicBlob.from_string(key)
    return blob.key_type, blob.key_blob


def _is_configured(host: str) -> bool:
    """Check whether ~/.ssh/config changes where `ssh HOST` leads, or as whom."""
    with suppress(OSError, ValueError, paramiko.SSHException):
        text = (Path.home() / ".ssh" / "config").read_text("utf-8-sig")
        found = paramiko.SSHConfig.from_text(text).lookup(host)
        routed = {"user", "port", "proxyjump", "proxycommand", "identityfile"} & found.keys()
        return bool(routed) or found["hostname"] != host
    return False
