"""What a VM is told of its program, its gateway and its proxy. None of it is a secret."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import CommandConfig, Destination, FleetConfig
from kbfleet.domain.node_services import GATEWAY, PROXY, TASKS
from kbfleet.domain.state import State
from kbfleet.util.digests import digest_of
from kbwire.programs import PLACEHOLDER_KEY, PROGRAMS, McpServer, ProgramSettings, base_url
from kbwire.services import Upstream, url_variable

_AMPLE_OUTPUT_TOKENS = 32_000
_OPENAI_HOSTS = re.compile(
    r"(.+\.)?(api\.openai\.com|(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn))"
)

# Where each provider's own libraries look for their URL and their key.
_API_VARIABLES = {
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}


@dataclass(frozen=True)
class GuestSettings:
    environment: dict[str, str]
    program: ProgramSettings | None
    sudo: bool

    @property
    def digest(self) -> str:
        """Empty for a VM that is told nothing."""
        return digest_of(self) if self.environment or self.program or self.sudo else ""

    @property
    def program_checksum(self) -> str:
        """That of the program's settings as a file on the VM."""
        text = self.program.to_json().rstrip("\n") if self.program else ""
        return text and hashlib.sha256(f"{text}\n".encode()).hexdigest()


def guest_settings(
    config: FleetConfig, state: State, key: AgentKey, files: Mapping[Path, str]
) -> GuestSettings:
    """Work out what an agent's VM is told. `files` has the text of each file of instructions."""
    declared, agent = config.workspaces[key.workspace], config.agent(key.workspace, key.name)
    node = state.nodes[state.node_of(key)].nfs_address
    gateway = f"http://{node}:{GATEWAY.port}" if declared.services else ""
    environment = {url_variable(name): f"{gateway}/{name}" for name in declared.services}
    for api, service in _model_services(config, key.workspace).items():
        environment |= api_environment(gateway, service, api)
    if declared.domains:
        listed = (
            str(entry.to).removesuffix("/32") for entry in declared.egress if isinstance(entry, Destination)
        )
        proxy, direct = f"http://{node}:{PROXY.port}", ",".join(["localhost", "127.0.0.1", node, *listed])
        for name, value in (("http_proxy", proxy), ("https_proxy", proxy), ("no_proxy", direct)):
            environment |= {name: value, name.upper(): value}
        environment["NODE_USE_ENV_PROXY"] = "1"
    if program := program_settings(config, key, gateway):
        text = agent.instructions if isinstance(agent.instructions, str) else files[agent.instructions.file]
        program = replace(program, queue=f"http://{node}:{TASKS.port}", instructions=text)
    return GuestSettings(environment | (program.environment if program else {}), program, agent.sudo)


def program_settings(config: FleetConfig, key: AgentKey, gateway: str) -> ProgramSettings | None:
    agent = config.agent(key.workspace, key.name)
    context, output = agent.context_tokens, agent.output_tokens
    if context and not output:  # a server refuses a call whose answer might not fit beside its input
        output = min(context // 4, _AMPLE_OUTPUT_TOKENS)
    common = ProgramSettings(model=agent.model, gateway=gateway, context_tokens=context, output_tokens=output)
    servers = {
        name: McpServer(f"{gateway}/{one.service}{one.path}" if one.service else "", one.command)
        for name, one in agent.servers.items()
    }
    common = replace(common, mcp_servers=servers)
    if isinstance(agent.program, CommandConfig):
        return replace(common, command=agent.program.command)
    if not (name := agent.installed_program):
        return None
    service, api = model_service(config, key.workspace, name)
    call = _openai_call(config.upstream(service)) if api == "openai" else ""
    reminders = config.workspaces[key.workspace].reminders
    common = replace(common, reminders=reminders, private_memory=agent.private_memory)
    return replace(common, program=name, service=service, api=api, openai_call=call)


def _openai_call(upstream: Upstream) -> str:
    """Say which of OpenAI's two calls a service is for, if its paths or its host tell."""
    has_responses, has_chat = (
        any(path.endswith((call, "*")) for path in upstream.paths) for call in ("/responses", "/completions")
    )
    if has_responses != has_chat:
        return "responses" if has_responses else "chat"
    return "responses" if _OPENAI_HOSTS.fullmatch(urlsplit(upstream.url).hostname or "") else ""


def api_environment(gateway: str, service: str, api: str) -> dict[str, str]:
    return dict(zip(_API_VARIABLES[api], (base_url(gateway, service, api), PLACEHOLDER_KEY), strict=True))


def model_service(config: FleetConfig, workspace: str, program: str) -> tuple[str, str]:
    """Return the workspace's first service that a program can use as its model, and its API."""
    usable = _model_services(config, workspace).items()
    return next(((service, api) for api, service in usable if api in PROGRAMS[program].apis), ("", ""))


def _model_services(config: FleetConfig, workspace: str) -> dict[str, str]:
    first: dict[str, str] = {}
    for service in config.workspaces[workspace].services:
        if api := config.upstream(service).api:
            first.setdefault(api, service)
    return first
