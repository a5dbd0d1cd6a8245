"""What the provisioner tells a node's gateway about one workspace, and where the gateway's files lie."""

from dataclasses import dataclass, field

from kbwire.records import VersionedRecord

GATEWAY_PORT = 7780
SECRET_FIELD = "{secret}"
SHORTEST_KEY, LONGEST_KEY = 8, 4096


@dataclass(frozen=True)
class Upstream:
    url: str
    header: str  # `Name: value`, where SECRET_FIELD stands for the key; empty if it takes none
    paths: tuple[str, ...]  # `*` stands for any text
    api: str = ""  # a model's API, whose tokens are counted: anthropic, openai or gemini
    ca: str = ""  # certificates in PEM form, trusted in place of the system's
    pass_headers: tuple[str, ...] = ()  # further ones that pass either way, in lower case
    set_headers: dict[str, str] = field(default_factory=dict)
    extra_fields: tuple[str, ...] = ()  # of a model's request, which pass unchecked

    @property
    def needs_key(self) -> bool:
        """A model server other than its API's maker is tried with none."""
        return bool(self.header) and (not self.api or self.url == PRESETS[self.api].url)


PRESETS = {
    "anthropic": Upstream(
        "https://api.anthropic.com", "x-api-key: {secret}", ("/v1/messages", "/v1/messages/count_tokens")
    ),
    "openai": Upstream(
        "https://api.openai.com", "Authorization: Bearer {secret}", ("/v1/responses", "/v1/chat/completions")
    ),
    "gemini": Upstream(
        "https://generativelanguage.googleapis.com",
        "x-goog-api-key: {secret}",
        tuple(
            f"/{version}/models/*:{call}"
            for version in ("v1beta", "v1")
            for call in ("generateContent", "streamGenerateContent", "countTokens")
        ),
    ),
}


@dataclass(frozen=True)
class GatewayAgent:
    name: str
    uid: int  # by which its use is counted, since a name can change or be given again
    address: str


@dataclass(frozen=True)
class GatewayWorkspace(VersionedRecord):
    name: str
    volume: str  # names the folder of its counts: a rename keeps it, and it is deleted with the vault
    agents: tuple[GatewayAgent, ...]
    services: dict[str, Upstream]
    tokens_per_day: int | None
    is_egress_restricted: bool
    workspace_tokens_per_day: int | None = None


def url_variable(service: str) -> str:
    """Name the environment variable that holds a service's URL on a VM."""
    return f"KB_SERVICE_{service.upper().replace('-', '_')}_URL"


def key_file_name(service: str, workspace: str = "") -> str:
    return f"{service}@{workspace}" if workspace else service
