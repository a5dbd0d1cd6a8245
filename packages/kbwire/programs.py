"""The agent programs that kbfleet installs, and what the provisioner tells a VM of its own."""

from dataclasses import dataclass, field

from kbwire.records import VersionedRecord

SETTINGS_PATH = "/etc/kbvault/program.json"
READY_FILE = "ready"  # beside it, while the agent may take tasks
TASKS_FOLDER = "/var/lib/kbvault/tasks"
WORK_FOLDER = "work"  # in the agent's home
TASK_FOLDERS = "tasks"  # there too, for the tasks that have inputs
PLACEHOLDER_KEY = "held-by-the-gateway"  # programs insist on a key, and the gateway drops it
REMINDERS = ("known-error", "save")


@dataclass(frozen=True)
class Program:
    command: str
    package: str  # what its lock file is made from
    apis: tuple[str, ...]  # the model APIs that it speaks
    memory_gib: int  # that a VM needs for it
    launch: str  # a shell command, in which $here is where it is installed
    environment: dict[str, str] = field(default_factory=dict)  # turns off self-update and telemetry
    needs_model: bool = False  # it has no default of its own
    least_context: int = 0  # it refuses to start with a model that holds fewer tokens
    reserved_servers: tuple[str, ...] = ()  # it loads no MCP server of these names


PROGRAMS = {
    "claude-code": Program(
        "claude",
        "npm:@anthropic-ai/claude-code-linux-x64@2.1.358",
        ("anthropic",),
        4,
        '"$here/app/claude"',
        {"DISABLE_AUTOUPDATER": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        reserved_servers=("claude-in-chrome", "computer-use", "workspace"),
    ),
    "openclaw": Program(
        "openclaw",
        "node:openclaw@2026.9.6",
        ("anthropic", "openai"),
        2,
        '"$here/node/bin/node" "$here/node_modules/openclaw/openclaw.mjs"',
        {"OPENCLAW_NO_AUTO_UPDATE": "1"},
        needs_model=True,
    ),
    "hermes": Program(
        "hermes",
        "pypi:hermes-agent[mcp,anthropic]==0.19.0",
        ("openai", "anthropic"),
        1,
        '"${KB_PYTHON:-/usr/bin/python3}" -I -c '
        "'import site, sys; site.addsitedir(sys.argv.pop(1)); sys.path.insert(0, sys.path.pop()); "
        """from hermes_cli.main import main; sys.exit(main())' "$here/lib\"""",
        needs_model=True,
        least_context=64_000,
    ),
    "codex": Program(
        "codex",
        "npm:@openai/codex@0.177.3-linux-x64",
        ("openai",),
        1,
        '"$here/app/vendor/x86_64-unknown-linux-musl/bin/codex"',
    ),
    "gemini": Program(
        "gemini",
        "node:@google/gemini-cli@0.72.0",
        ("gemini",),
        2,
        '"$here/node/bin/node" "$here/node_modules/@google/gemini-cli/bundle/gemini.js"',
    ),
}


@dataclass(frozen=True)
class McpServer:
    url: str = ""  # at the gateway, or else
    command: tuple[str, ...] = ()  # a program on the VM, and its arguments


@dataclass(frozen=True)
class ProgramSettings(VersionedRecord):
    program: str = ""  # one of PROGRAMS, or else
    command: str = ""  # the operator's own, read by a shell
    queue: str = ""  # the task service's URL
    model: str = ""
    gateway: str = ""  # its URL, if the workspace has services
    service: str = ""  # the one that is its model, if any
    api: str = ""  # of that service
    openai_call: str = ""  # `responses` or `chat`, where the service settles it and not the model's name
    context_tokens: int | None = None
    output_tokens: int | None = None
    reminders: tuple[str, ...] = ("known-error",)
    private_memory: bool = False
    instructions: str = ""
    mcp_servers: dict[str, McpServer] = field(default_factory=dict)  # beside the vault's

    @property
    def environment(self) -> dict[str, str]:
        """What its program takes from no file. This drops Gemini CLI's text on a private memory."""
        is_needed = self.program == "gemini" and not self.private_memory
        return {"GEMINI_PROMPT_OPERATIONALGUIDELINES": "false"} if is_needed else {}

    @property
    def base_url(self) -> str:
        return base_url(self.gateway, self.service, self.api)


def base_url(gateway: str, service: str, api: str) -> str:
    """Return the URL that clients of that API expect. Only OpenAI's leave the version to it."""
    return f"{gateway}/{service}" + ("/v1" if api == "openai" else "")
