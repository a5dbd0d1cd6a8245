"""The identity of a step. The order of a plan rests on these keys, and never on what is displayed."""

from dataclasses import dataclass
from enum import Enum


class StepKind(Enum):
    """What a step acts on. The value is only its label."""

    FIREWALL = "datacenter firewall"
    NETWORK = "network"
    ROUTING = "routing"
    FILTER = "packet filter"
    IMAGES = "image storage"
    NFS_RULE = "nfs rule"
    SERVICE_RULES = "service rules"
    NODE = "node"
    TEMPLATE = "template"
    DRAIN = "drain"
    FENCE = "fence"
    REJOIN = "rejoin"
    MOVE = "move"
    CONVERSION = "conversion"
    LEFTOVER = "leftover"
    EXPORT = "export"
    RENAME = "rename"
    VAULT = "vault"
    KEEPER = "keeper"
    SERVICES = "services"
    ARCHIVE = "archive"
    VM = "vm"
    AGENT = "agent"
    SPARE = "spare"
    UNINSTALL = "kbfleet on"

    def of(self, name: str | int) -> "StepKey":
        """Return the key of this kind of step for one node, workspace, agent, volume or VM id."""
        return StepKey(self, str(name))


@dataclass(frozen=True)
class StepKey:
    kind: StepKind
    name: str = ""  # empty for what a cluster has only one of

    def __post_init__(self) -> None:
        if not isinstance(self.kind, StepKind):
            raise TypeError(f"{self.kind!r} is no known kind of step.")

    def __str__(self) -> str:
        return f"{self.kind.value} {self.name}".strip()


FIREWALL = StepKey(StepKind.FIREWALL)
NETWORK = StepKey(StepKind.NETWORK)
IMAGES = StepKey(StepKind.IMAGES)
