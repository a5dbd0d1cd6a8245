"""What a fleet file declares."""

import dataclasses
import re
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    create_model,
    field_validator,
)

from kbfleet.config.addresses import (
    Account,
    Address,
    ApiUrl,
    Host,
    ImageUrl,
    Nameserver,
    Network,
    SshAlias,
    Subnet,
)
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backup import DEFAULT_BACKUP, Backup
from kbfleet.config.base import OTHER_BRANCH, WORD_BRANCH, ConfigModel, branch_of
from kbfleet.config.instructions import Instructions
from kbfleet.config.mcp_servers import McpServerConfig, McpServers
from kbfleet.config.schedules import ScheduleConfig
from kbfleet.config.service_values import (
    NO_HEADER,
    CertificateFile,
    Header,
    HeaderName,
    HeaderValue,
    PackageName,
    ServiceName,
    ServiceUrl,
    TokenBudget,
    UrlPath,
    check_domain,
)
from kbfleet.config.values import (
    GIB,
    MIB,
    BackingText,
    Checksum,
    Fingerprint,
    Identifier,
    Line,
    LocalPath,
    Name,
    Pool,
    PortRange,
    PublicKey,
    Role,
    Size,
    Variable,
    WorkspaceName,
    as_list,
    as_words,
    at_least,
    check_model,
    one_of,
    text_of,
    without_repeats,
)
from kbfleet.errors import Problem
from kbvault.embedding.model_card import is_folder_name
from kbvault.store.settings import (
    LANGUAGES,
    SEARCH_MODES,
    Language,
    MemorySettings,
    SearchMode,
    VaultSettings,
)
from kbwire.programs import PROGRAMS, REMINDERS, ProgramSettings
from kbwire.services import PRESETS, Upstream

FORMAT_VERSION = 1
MAX_NAMESERVERS = 3
DEFAULT_BUDGET = 20_000_000

Roles = Annotated[tuple[Role, ...], BeforeValidator(as_list)]
Client = Annotated[str, Field(json_schema_extra={"enum": list(PROGRAMS)}), one_of(tuple(PROGRAMS))]
Clients = Annotated[tuple[Client, ...], BeforeValidator(as_words), AfterValidator(without_repeats)]
Nameservers = Annotated[
    tuple[Nameserver, ...], Field(min_length=1, max_length=MAX_NAMESERVERS), BeforeValidator(as_words)
]
Ports = Annotated[tuple[PortRange, ...], Field(max_length=7), BeforeValidator(as_words)]


class ProxmoxConfig(ConfigModel):
    url: ApiUrl
    """The API's address, such as https://pve.example.org:8006. With no port, 8006 is meant."""
    token_file: LocalPath | None = None
    """A file that holds USER@REALM!NAME=SECRET. The variable KBFLEET_TOKEN comes first."""
    fingerprint: Fingerprint | None = None
    """The SHA-256 fingerprint of the API's certificate."""
    ca_file: LocalPath | None = None
    """The CA that signed it. With neither, the system's CAs must know it."""
    pool: Pool | None = None
    """The pool that holds the fleet's VMs, such as agents or lab/agents. By default, the fleet's name."""


class BastionConfig(ConfigModel):
    address: Host
    """The jump host through which the node is reached."""
    port: int = Field(default=22, ge=1, le=65535)
    """Its SSH port."""
    user: Account | None = None
    """The account there. By default, your own name."""
    host_key: PublicKey | None = None
    """Its SSH host key. By default it must be in ~/.ssh/known_hosts."""


class NodeConfig(ConfigModel):
    address: Host | None = None
    """Where SSH answers. By default the API's host for a single node, else the node's name."""
    port: int = Field(default=22, ge=1, le=65535)
    """The SSH port."""
    host_key: PublicKey | None = None
    """The node's SSH host key. By default it must be in ~/.ssh/known_hosts."""
    user: Account | None = None
    """The account to log in as. Any but root, which is the default, needs sudo with no password."""
    bastion: BastionConfig | None = None
    ssh_host: SshAlias | None = None
    """A Host of ~/.ssh/config, which then gives whatever is not set here."""
    roles: Roles = ()
    """Your Ansible roles, as folders or Galaxy names, run on this node once it holds a vault."""
    vars: dict[Variable, Any] = Field(default_factory=dict)
    """Variables for those roles."""


class SshConfig(ConfigModel):
    operators: dict[Name, PublicKey] = Field(min_length=1)
    """The public keys that may log in to the VMs, by owner."""
    key_file: LocalPath | None = None
    """Your private key. KBFLEET_SSH_KEY comes first; by default, the SSH agent and ~/.ssh."""


class StorageConfig(ConfigModel):
    vms: Identifier = "local-lvm"
    """The Proxmox storage for VM disks."""
    images: Identifier = "local"
    """The file storage that receives the cloud image."""
    vaults: BackingText = "loop"
    """What new vaults are made of: loop, lvm-thin:GROUP/POOL, zfs:DATASET, or rbd:STORAGE for Ceph."""


class NetworkConfig(ConfigModel):
    subnet: Subnet = IPv4Network("10.77.0.0/22")
    """The agents' private network."""
    nameservers: Nameservers
    """DNS servers that the VMs can reach."""
    bridge: Identifier | None = None
    """An existing bridge, used by this fleet alone. By default kbfleet makes an SDN network."""
    gateway: Address | None = None
    """The VMs' router on an existing bridge. By default, the subnet's first address."""


class ImageConfig(ConfigModel):
    url: ImageUrl
    """A stock Debian 13 cloud image in qcow2 format. The node downloads it."""
    checksum: Checksum
    """Its SHA-512 or SHA-256 checksum."""


class Destination(ConfigModel):
    to: Network
    """An address or a network."""
    ports: Ports = ()
    """Ports or ranges. By default, all traffic."""
    protocol: Annotated[Literal["tcp", "udp"], one_of(("tcp", "udp"))] = "tcp"
    """The protocol of those ports."""

    def __str__(self) -> str:
        ports = f" ({self.protocol} {', '.join(self.ports)})" if self.ports else ""
        return str(self.to).removesuffix("/32") + ports


def _without_none(words: tuple[str, ...]) -> tuple[str, ...]:
    if "none" in words and set(words) != {"none"}:
        raise ValueError("none cannot be listed with a reminder. Remove one or the other.")
    return tuple(word for word in REMINDERS if word in words)


_REMINDER_WORDS = [*REMINDERS, "none"]
_ONE_REMINDER = {"enum": _REMINDER_WORDS}
Reminders = Annotated[
    tuple[Annotated[str, one_of(_REMINDER_WORDS)], ...],
    BeforeValidator(as_words),
    AfterValidator(_without_none),
    WithJsonSchema({"anyOf": [_ONE_REMINDER, {"type": "array", "items": _ONE_REMINDER}]}),
]


def _as_destination(value: object) -> object:
    """A bare address stands for all traffic to it."""
    return {"to": value} if isinstance(value, str) and re.fullmatch(r"\s*\d[^a-zA-Z]*", value) else value


def _as_egress(value: object) -> object:
    if isinstance(value, str) and "." in value:
        return as_words(value)
    return [value] if isinstance(_as_destination(value), dict) else value


def _internet_or_domain(value: object) -> str:
    return "internet" if text_of(value).lower() == "internet" else check_domain(text_of(value))


_EgressItem = Annotated[
    Annotated[str, Field(pattern=r"^internet$|\."), BeforeValidator(_internet_or_domain), Tag(WORD_BRANCH)]
    | Annotated[Destination, Tag(OTHER_BRANCH)],
    Discriminator(branch_of),
    BeforeValidator(_as_destination),
]
Egress = Annotated[
    Annotated[Literal["internet", "none"], one_of(("internet", "none")), Tag(WORD_BRANCH)]
    | Annotated[tuple[_EgressItem, ...], Tag(OTHER_BRANCH)],
    Discriminator(branch_of),
    BeforeValidator(_as_egress),
]


class ServiceConfig(ConfigModel):
    """An API that agents call through the gateway. One named anthropic, openai or gemini needs no setting."""

    url: ServiceUrl | None = None
    """Where the gateway sends the calls. For a model, the base URL as its provider prints it."""
    header: Header | None = None
    """The header that carries the key, such as "Authorization: Bearer {secret}", or none."""
    paths: Annotated[tuple[UrlPath, ...], BeforeValidator(as_list)] = ()
    """The paths that agents may call. * stands for any text."""
    api: Annotated[Literal["anthropic", "openai", "gemini"], one_of(tuple(PRESETS))] | None = None
    """The model API that it speaks, which gives the other settings their defaults. Its tokens are counted."""
    ca_file: CertificateFile | None = None
    """The CA that signed its certificate. By default, the node's own CAs must know it."""
    pass_headers: Annotated[tuple[HeaderName, ...], BeforeValidator(as_words)] = ()
    """Further headers that pass, from agents to the service and back."""
    set_headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """Headers that the gateway adds to every call. No key belongs here."""
    extra_fields: Annotated[tuple[Identifier, ...], BeforeValidator(as_words)] = ()
    """Further fields of a model's request that pass, unchecked, where egress is restricted."""


class BudgetConfig(ConfigModel):
    tokens_per_day: TokenBudget = DEFAULT_BUDGET
    """What each agent may use from midnight to midnight, UTC: a number, or unlimited."""
    workspace_tokens_per_day: TokenBudget = None
    """What all its agents may use together in that time. By default, only each agent's own budget applies."""


class CommandConfig(ConfigModel):
    command: Line
    """A shell command of your own. It gets the prompt on standard input, and prints its answer."""


_PROGRAM_NAMES = (*PROGRAMS, "none")
ProgramChoice = Annotated[
    Annotated[
        str, Field(json_schema_extra={"enum": list(_PROGRAM_NAMES)}), one_of(_PROGRAM_NAMES), Tag(WORD_BRANCH)
    ]
    | Annotated[CommandConfig, Tag(OTHER_BRANCH)],
    Discriminator(branch_of),
]
Packages = Annotated[tuple[PackageName, ...], BeforeValidator(as_words)]
ServiceNames = Annotated[tuple[ServiceName, ...], BeforeValidator(as_words), AfterValidator(without_repeats)]


class TemplateConfig(ConfigModel):
    roles: Roles = ()
    """Your Ansible roles, as folders or Galaxy names, baked into the template. No secret belongs here."""
    vars: dict[Variable, Any] = Field(default_factory=dict)
    """Variables for those roles."""
    egress: Egress = "internet"
    """What the VM that becomes the template can reach while it is built."""


class AgentConfig(ConfigModel):
    """One agent. What it leaves out comes from `defaults`."""

    cores: int = Field(default=2, ge=1, le=512)
    """Virtual CPU cores."""
    cpu: Identifier = "x86-64-v2-AES"
    """The CPU type that Proxmox presents."""
    memory: Annotated[Size, at_least(512 * MIB)] = 2 * GIB
    """Memory. With a `program` that needs more than this default, what that needs."""
    disk: Annotated[Size, at_least(4 * GIB)] = 20 * GIB
    """Disk size. It can grow, never shrink."""
    clients: Clients = ("claude-code",)
    """The MCP clients that the vault server is registered with."""
    roles: Roles = ()
    """Your Ansible roles, as folders or Galaxy names, run on this VM after it is cloned."""
    vars: dict[Variable, Any] = Field(default_factory=dict)
    """Variables for those roles, added to those in `defaults`."""
    program: ProgramChoice = "none"
    """The agent program that does its tasks: one that kbfleet installs, or {command: ...}."""
    model: Line = ""
    """The model that its program asks for. By default, the program's own choice."""
    context_tokens: Annotated[int, Field(ge=1024, le=100_000_000)] | None = None
    """How many tokens that model holds, such as a self-hosted one. By default, what the program assumes."""
    output_tokens: Annotated[int, Field(ge=16, le=100_000_000)] | None = None
    """The longest answer to ask of that model. With `context_tokens`, a quarter of it, up to 32,000."""
    instructions: Instructions = ""
    """What its program is told in every task, in up to 32,000 bytes: text, {file: PATH} or none."""
    mcp_servers: McpServers = Field(default_factory=dict)
    """Further MCP servers for its program, by name, added to those in `defaults`. `none` takes one away."""
    private_memory: bool = False
    """Whether its program keeps a memory of its own on the VM, beside the vault."""
    packages: Packages = ()
    """Debian packages to install, added to those in `defaults`."""
    sudo: bool = False
    """Whether the agent's user may become root on its VM."""
    power: Annotated[Literal["running", "stopped"], one_of(("running", "stopped"))] = "running"
    """A stopped agent keeps its disk and its address, and needs no memory."""

    @property
    def installed_program(self) -> str:
        """The name of its program, if that is one that kbfleet installs."""
        return self.program if isinstance(self.program, str) and self.program in PROGRAMS else ""

    @property
    def servers(self) -> dict[str, McpServerConfig]:
        """The MCP servers that its program gets, beside the vault's."""
        named = sorted(self.mcp_servers.items()) if self.program != "none" else []
        return {name: server for name, server in named if server != "none"}

    def overlaid_with(self, other: "AgentConfig") -> "AgentConfig":
        given = {key: getattr(other, key) for key in other.model_fields_set}
        added = {"vars": self.vars | other.vars, "packages": without_repeats(self.packages + other.packages)}
        return self.model_copy(update=given | added | {"mcp_servers": self.mcp_servers | other.mcp_servers})

    def sized_for_program(self) -> "AgentConfig":
        """Give it the memory that its program needs, unless the file says how much."""
        if "memory" in self.model_fields_set or not self.installed_program:
            return self
        return self.model_copy(
            update={"memory": max(self.memory, PROGRAMS[self.installed_program].memory_gib * GIB)}
        )


_THRESHOLDS: dict[str, Any] = {
    threshold.name: (int, Field(threshold.default, ge=1, description=threshold.metadata["description"]))
    for threshold in dataclasses.fields(MemorySettings)
}
MemoryConfig = create_model("MemoryConfig", __base__=ConfigModel, **_THRESHOLDS)


class WorkspaceConfig(ConfigModel):
    language: Annotated[Language, one_of(LANGUAGES)] = VaultSettings.language
    """The language of the notes that the platform writes."""
    record_queries: bool = VaultSettings.record_queries
    """Whether the words of searches are kept in the usage records."""
    search: Annotated[SearchMode, one_of(SEARCH_MODES)] = VaultSettings.search
    """Search by keywords, or by keywords and meaning."""
    memory: MemoryConfig = MemoryConfig()  # type: ignore[valid-type]
    """The thresholds of upkeep and temperature."""
    embedding_model: Line = VaultSettings.embedding_model
    """The model of hybrid search: OWNER/NAME on the Hugging Face hub, or ./FOLDER."""
    reminders: Reminders = ProgramSettings.reminders
    """What its agents' programs are reminded of: a list of known-error and save, or none."""
    description: str = Field(default="", max_length=2000)
    """What the workspace is for. Agents read it in _workspace/workspace.md."""
    agents: dict[Name, AgentConfig] = Field(default_factory=dict)
    """The agents, by name."""
    people: dict[Name, PublicKey] = Field(default_factory=dict)
    """The SSH keys that may sync this vault, by owner."""
    node: Identifier | None = None
    """The node for the vault and its agents. By default, the one with the most room."""
    vault_size: Annotated[Size, at_least(64 * MIB)] = GIB
    """The vault's cap. It can grow, never shrink."""
    history_size: Annotated[Size, at_least(MIB)] | None = None
    """The cap of the history. By default, twice the vault's."""
    quarantine_size: Annotated[Size, at_least(MIB)] | None = None
    """The cap of the quarantine. By default, a quarter of the vault's."""
    backing: BackingText | None = None
    """What this vault is made of, in place of `storage.vaults`."""
    egress: Egress = "none"
    """What agents reach besides their `services`: none, internet, or a list of domains and addresses."""
    services: ServiceNames = ()
    """The services that its agents may call through the gateway."""
    budget: BudgetConfig = BudgetConfig()
    schedules: dict[Name, ScheduleConfig] = Field(default_factory=dict)
    """The tasks that its node queues by the clock, by name."""
    task_storage: Annotated[Size, at_least(MIB)] = GIB
    """The cap of its tasks' inputs and results on the node. Past it, the oldest results go."""
    defaults: AgentConfig = AgentConfig()
    """What its agents get unless they say otherwise, on top of the fleet's `defaults`."""
    renamed_from: WorkspaceName | None = None
    """The workspace's previous name, so that a rename keeps its vault and its VMs."""

    _check_model = field_validator("embedding_model")(check_model)

    @property
    def search_model(self) -> str:
        """The model that its VMs need, if any."""
        return self.embedding_model if self.search == "hybrid" else ""

    @property
    def has_internet(self) -> bool:
        return self.egress == "internet" or (not isinstance(self.egress, str) and "internet" in self.egress)

    @property
    def domains(self) -> tuple[str, ...]:
        """The names that its agents reach through the proxy. With the whole internet open, none need it."""
        if isinstance(self.egress, str) or self.has_internet:
            return ()
        return without_repeats(tuple(entry for entry in self.egress if isinstance(entry, str)))

    @property
    def destinations(self) -> tuple[str, ...]:
        """What its agents reach, as they are told it."""
        entries = [self.egress] if isinstance(self.egress, str) else self.egress
        return tuple(str(entry) for entry in entries if entry != "none")

    def vault_settings(self) -> VaultSettings:
        """Return the settings that the keeper and the servers follow."""
        settings = VaultSettings.from_dict(self.model_dump())
        if is_folder_name(self.embedding_model):
            # Where it lies differs between operators, and is no business of the agents.
            return dataclasses.replace(settings, embedding_model="./" + Path(self.embedding_model).name)
        return settings


class LimitsConfig(ConfigModel):
    parallel: int = Field(default=8, ge=1, le=64)
    """How many VMs are set up at once."""
    boots: int = Field(default=16, ge=1, le=256)
    """How many VMs boot at once."""
    patience: float = Field(default=1, gt=0, le=100)
    """Multiplies every deadline, for slow machines."""
    overcommit: float = Field(default=1, ge=1, le=100)
    """How many times a node's memory and disk may be promised to VMs."""


class FleetConfig(ConfigModel):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    """The format of this file."""
    revision: int = Field(default=0, ge=0)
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
    spares: int = Field(default=0, ge=0, le=100)
    """Booted VMs of the size of `defaults` that wait on each node for new agents."""
    limits: LimitsConfig = LimitsConfig()
    backup: Backup = DEFAULT_BACKUP
    """Where every vault is backed up: by default daily, to a Proxmox storage. `none` turns that off."""
    services: dict[Name, ServiceConfig] = Field(default_factory=dict)
    """The APIs whose keys the gateway holds, by name."""
    workspaces: dict[WorkspaceName, WorkspaceConfig] = Field(default_factory=dict)
    """The workspaces, by name."""

    _literal_keys: tuple[Problem, ...] = ()

    @property
    def literal_keys(self) -> tuple[Problem, ...]:
        """Where the file's text holds a key. Such a file opens, but is not applied."""
        return self._literal_keys

    @property
    def pool(self) -> str:
        return self.proxmox.pool or self.name

    @property
    def agent_keys(self) -> list[AgentKey]:
        return [
            AgentKey.of(workspace, name)
            for workspace, declared in self.workspaces.items()
            for name in declared.agents
        ]

    def agent(self, workspace: str, name: str) -> AgentConfig:
        """Return an agent's settings, with the defaults filled in."""
        declared = self.workspaces[workspace]
        own = self.defaults.overlaid_with(declared.defaults).overlaid_with(declared.agents[name])
        return own.sized_for_program()

    def agents_with_programs(self, workspace: str) -> tuple[str, ...]:
        names = self.workspaces[workspace].agents
        return tuple(name for name in sorted(names) if self.agent(workspace, name).program != "none")

    def upstream(self, service: str, ca: str = "") -> Upstream:
        """Return a service's settings, with those of its API filled in. `ca` is what its `ca_file` holds."""
        own = self.services.get(service, ServiceConfig())
        api = own.api or (service if service in PRESETS else "")
        preset = PRESETS.get(api, Upstream("", "", ()))
        return Upstream(
            own.url or preset.url,
            "" if own.header == NO_HEADER else own.header or preset.header,
            own.paths or preset.paths,
            api,
            ca,
            own.pass_headers,
            own.set_headers,
            own.extra_fields,
        )

    def is_stopped(self, name: str) -> bool:
        """Check whether the file has this workspace/agent, and wants it stopped."""
        key = AgentKey(name)
        return (
            bool(key.name) and self.declares(key) and self.agent(key.workspace, key.name).power == "stopped"
        )

    def declares(self, name: str) -> bool:
        """Check whether the file has this workspace, or this workspace/agent."""
        key = AgentKey(name)
        declared = self.workspaces.get(key.workspace)
        return declared is not None and (not key.name or key.name in declared.agents)

    def ssh_address(self, node: str) -> str:
        fallback = urlsplit(self.proxmox.url).hostname if len(self.nodes) == 1 else None
        return self.nodes[node].address or fallback or node
