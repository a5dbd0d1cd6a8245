"""What a fleet file declares."""

from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from kbfleet.config.values import (
    GIB,
    Backing,
    Checksum,
    Fingerprint,
    Identifier,
    Name,
    PortRange,
    PublicKey,
    Size,
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class ProxmoxConfig(Section):
    url: str
    """The API's address, such as https://pve.example.org:8006."""
    token_file: Path | None = None
    """A file that holds USER@REALM!NAME=SECRET. The variable KBFLEET_TOKEN comes first."""
    fingerprint: Fingerprint | None = None
    """The SHA-256 fingerprint of the API's certificate."""
    ca_file: Path | None = None
    """The CA that signed it. With neither, the system's CAs must know it."""
    pool: Identifier | None = None
    """The pool that holds the fleet's VMs. By default, the fleet's name."""


class NodeConfig(Section):
    address: str | None = None
    """Where root SSH answers. By default the API's host for a single node, else the node's name."""
    port: int = Field(22, ge=1, le=65535)
    """The SSH port."""
    host_key: PublicKey | None = None
    """The node's SSH host key. By default it must be in ~/.ssh/known_hosts."""


class SshConfig(Section):
    operators: dict[Name, PublicKey] = Field(min_length=1)
    """The public keys that may log in to the VMs, by owner."""
    key_file: Path | None = None
    """Your private key. KBFLEET_SSH_KEY comes first; by default, the SSH agent and ~/.ssh."""


class StorageConfig(Section):
    vms: Identifier = "local-lvm"
    """The Proxmox storage for VM disks."""
    images: Identifier = "local"
    """The file storage that receives the cloud image."""
    vaults: Backing = "loop"
    """What new vaults are made of: loop, lvm-thin:GROUP/POOL or zfs:DATASET."""


class NetworkConfig(Section):
    subnet: IPv4Network = IPv4Network("10.77.0.0/22")
    """The agents' private network."""
    nameservers: tuple[IPv4Address, ...] = Field(min_length=1, max_length=3)
    """DNS servers that the VMs can reach."""
    bridge: Identifier | None = None
    """An existing bridge, used by this fleet alone. By default kbfleet makes an SDN network."""
    gateway: IPv4Address | None = None
    """The VMs' router on an existing bridge. By default, the subnet's first address."""


class ImageConfig(Section):
    url: str
    """A stock Debian 13 cloud image in qcow2 format. The node downloads it."""
    checksum: Checksum
    """Its SHA-512 or SHA-256 checksum."""


class Destination(Section):
    to: IPv4Network
    """An address or a network."""
    ports: tuple[PortRange, ...] = Field((), max_length=7)
    """Ports or ranges. By default, all traffic."""
    protocol: Literal["tcp", "udp"] = "tcp"
    """The protocol of those ports."""


Egress = Literal["internet", "none"] | tuple[Literal["internet"] | Destination, ...]


class TemplateConfig(Section):
    roles: tuple[Path, ...] = ()
    """Folders of your own Ansible roles, baked into the template. No secret belongs here."""
    vars: dict[str, Any] = {}
    """Variables for those roles."""
    egress: Egress = "internet"
    """What the VM that becomes the template can reach while it is built."""


class AgentConfig(Section):
    """One agent. What it leaves out comes from `defaults`."""

    cores: int = Field(2, ge=1, le=512)
    """Virtual CPU cores."""
    cpu: Identifier = "x86-64-v2-AES"
    """The CPU type that Proxmox presents."""
    memory: Size = Field(2 * GIB, ge=GIB // 2)
    """Memory."""
    disk: Size = Field(20 * GIB, ge=4 * GIB)
    """Disk size. It can grow, never shrink."""
    clients: tuple[str, ...] = ("claude-code",)
    """The MCP clients that the vault server is registered with."""
    roles: tuple[Path, ...] = ()
    """Folders of your own Ansible roles, run on this VM after it is cloned."""
    vars: dict[str, Any] = {}
    """Variables for those roles, added to those in `defaults`."""


class WorkspaceConfig(Section):
    description: str = Field("", max_length=2000)
    """What the workspace is for. Agents read it in _workspace/workspace.md."""
    agents: dict[Name, AgentConfig] = {}
    """The agents, by name."""
    people: dict[Name, PublicKey] = {}
    """The SSH keys that may sync this vault, by owner."""
    node: Identifier | None = None
    """The node for the vault and its agents. By default, the one with the most room."""
    vault_size: Size = Field(GIB, ge=GIB // 16)
    """The vault's cap. It can grow, never shrink."""
    history_size: Size | None = None
    """The cap of the history. By default, twice the vault's."""
    quarantine_size: Size | None = None
    """The cap of the quarantine. By default, a quarter of the vault's."""
    backing: Backing | None = None
    """What this vault is made of, in place of `storage.vaults`."""
    egress: Egress = "internet"
    """What the agents can reach: internet, none, or a list of destinations."""
    renamed_from: Name | None = None
    """The workspace's previous name, so that a rename keeps its vault and its VMs."""

    def vault_settings(self) -> dict[str, Any]:
        """The settings that the keeper and the servers follow, as JSON."""
        raise NotImplementedError


class LimitsConfig(Section):
    parallel: int = Field(8, ge=1, le=64)
    """How many VMs are set up at once."""
    boots: int = Field(16, ge=1, le=256)
    """How many VMs boot at once."""
    patience: float = Field(1, gt=0, le=100)
    """Multiplies every deadline, for slow machines."""
    overcommit: float = Field(1, ge=1, le=100)
    """How many times a node's memory and disk may be promised to VMs."""


class FleetConfig(Section):
    version: Literal[1] = 1
    """The format of this file."""
    revision: int = Field(0, ge=0)
    """Counts the edits made by `kbfleet workspace` and `kbfleet agent`. Leave it as it is."""
    name: Name
    """The fleet's name, which marks its VMs."""
    proxmox: ProxmoxConfig
    nodes: dict[Identifier, NodeConfig] = Field(min_length=1)
    """The Proxmox nodes that the fleet may use, by name."""
    ssh: SshConfig
    storage: StorageConfig = StorageConfig()
    network: NetworkConfig
    image: ImageConfig
    template: TemplateConfig = TemplateConfig()
    defaults: AgentConfig = AgentConfig()
    """What every agent gets unless it says otherwise."""
    limits: LimitsConfig = LimitsConfig()
    workspaces: dict[Name, WorkspaceConfig] = {}
    """The workspaces, by name."""

    @property
    def pool(self) -> str:
        return self.proxmox.pool or self.name

    def agent(self, workspace: str, name: str) -> AgentConfig:
        """An agent's settings, with the defaults filled in."""
        own = self.workspaces[workspace].agents[name]
        given = {key: getattr(own, key) for key in own.model_fields_set}
        return self.defaults.model_copy(update={**given, "vars": self.defaults.vars | own.vars})

    def ssh_address(self, node: str) -> str:
        fallback = urlsplit(self.proxmox.url).hostname if len(self.nodes) == 1 else None
        return self.nodes[node].address or fallback or node
