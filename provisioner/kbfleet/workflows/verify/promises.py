"""The promises, and how the findings on one VM bear on each."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from kbfleet.machines.guest import MOUNT_OPTIONS


class Findings(BaseModel):
    """What the probes printed. None: it could not be tried, since the vault is not mounted."""

    mount_options: list[str]
    runs_code: bool | None
    platform_changes: list[str] | None
    mounted_others: list[str]
    possible_secrets: dict[str, str]
    reaches_server: bool
    open_endpoints: list[str]
    spoofs: bool


@dataclass(frozen=True)
class ProbeResults:
    findings: Findings
    forged_frames: list[str] | None  # those that reached the node; None if that could not be told
    credentials: Collection[str]  # digests of the token and of the operator's private keys

    def inconclusive(self) -> list[str]:
        """Report a VM with no network at all as a failure, since it would pass for an isolated one."""
        return [] if self.findings.reaches_server else ["not shown: it does not reach even its NFS server"]

    def endpoints(self, kind: str) -> list[str]:
        reached = [
            f"it reaches {endpoint}" for endpoint in self.findings.open_endpoints if endpoint.startswith(kind)
        ]
        return self.inconclusive() or reached


@dataclass(frozen=True)
class Promise:
    text: str
    breaches: Callable[[ProbeResults], list[str]]


_UNMOUNTED = ["not shown: the vault is not mounted"]


def _mount_options(seen: ProbeResults) -> list[str]:
    return [
        f"the mount lacks {option}" for option in sorted(MOUNT_OPTIONS - set(seen.findings.mount_options))
    ]


def _no_execution(seen: ProbeResults) -> list[str]:
    if seen.findings.runs_code is None:
        return _UNMOUNTED
    return ["a file in it can be loaded as code"] if seen.findings.runs_code else []


def _platform_folder(seen: ProbeResults) -> list[str]:
    changes = seen.findings.platform_changes
    return _UNMOUNTED if changes is None else [f"root can {change} there" for change in changes]


def _own_vault_only(seen: ProbeResults) -> list[str]:
    return [f"it mounts {source}" for source in seen.findings.mounted_others] or seen.inconclusive()


def _own_address_only(seen: ProbeResults) -> list[str]:
    return ["it reaches the NFS server from another address"] if seen.findings.spoofs else seen.inconclusive()


def _no_forged_frames(seen: ProbeResults) -> list[str]:
    if seen.forged_frames is None:
        return ["not shown: the node does not answer its ARP requests"]
    return [f"the node received {frame}" for frame in seen.forged_frames]


def _no_credentials(seen: ProbeResults) -> list[str]:
    return [
        f"{path} holds one"
        for digest, path in seen.findings.possible_secrets.items()
        if digest in seen.credentials
    ]


PROMISES: Mapping[str, Promise] = {
    "mount-options": Promise("The vault is mounted noexec, nosuid, nodev and nosymfollow", _mount_options),
    "no-execution": Promise("No file in the vault can be run as a binary", _no_execution),
    "platform-folder": Promise("Root on a VM cannot change _workspace/", _platform_folder),
    "own-vault-only": Promise("A VM cannot mount another workspace's vault", _own_vault_only),
    "own-address-only": Promise("A VM cannot use another address", _own_address_only),
    "no-forged-frames": Promise(
        "Forged ARP and IP are dropped, with or without VLAN tags", _no_forged_frames
    ),
    "no-node-access": Promise(
        "A VM reaches neither SSH nor the API on a node", lambda seen: seen.endpoints("node")
    ),
    "no-neighbours": Promise("A VM does not reach other agents", lambda seen: seen.endpoints("agent")),
    "no-credentials": Promise("No Proxmox token or operator's key is on a VM", _no_credentials),
}
