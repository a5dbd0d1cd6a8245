"""Where each agent program keeps its settings, and what it needs to run unattended."""

from pathlib import Path
from typing import Any, ClassVar

from kbvault.clients.base import SERVER_NAME, Client, path_from
from kbvault.clients.document import SettingsFile


class ClaudeCode(Client):
    name = "claude-code"
    syntax = "JSON"
    servers = ("mcpServers",)
    defaults: ClassVar[dict[str, Any]] = {"type": "stdio"}
    rule = f"mcp__{SERVER_NAME}"

    def config_path(self) -> Path:
        return path_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"

    def allow(self, vault: str) -> None:
        self.settings().add_item("permissions", "allow", item=self.rule)

    def disallow(self) -> None:
        self.settings().remove_item("permissions", "allow", item=self.rule)

    def settings(self) -> SettingsFile:
        return self.open(path_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json", "JSON")


class OpenClaw(Client):
    name = "openclaw"
    syntax = "JSON5"
    servers = ("mcp", "servers")
    # Without it, listing the tools gets only 1.5 seconds.
    defaults: ClassVar[dict[str, Any]] = {"requestTimeoutMs": 60_000}
    rule = f"{SERVER_NAME}__*"
    general_policy = ("tools",)
    sandbox_policy = ("tools", "sandbox", "tools")

    def config_path(self) -> Path:
        state = path_from("OPENCLAW_STATE_DIR", path_from("OPENCLAW_HOME", Path.home()) / ".openclaw")
        return path_from("OPENCLAW_CONFIG_PATH", state / "openclaw.json")

    def allow(self, vault: str) -> None:
        # OpenClaw asks for approval only when it runs its agent through Codex.
        self.config.put(*self.entry, "codex", "defaultToolsApprovalMode", value="approve")
        if self.config.get("tools", "profile") == "minimal" or self.config.items("tools", "allow"):
            self._admit(self.general_policy)
        self._admit(self.sandbox_policy)

    def disallow(self) -> None:
        self.config.drop_if(*self.entry, "codex", "defaultToolsApprovalMode", value="approve")
        for policy in (self.sandbox_policy, self.general_policy):
            self.config.remove_item(*policy, "alsoAllow", item=self.rule)
            # An empty list would allow every tool.
            if any(rule != self.rule for rule in self.config.items(*policy, "allow")):
                self.config.remove_item(*policy, "allow", item=self.rule)

    def _admit(self, policy: tuple[str, ...]) -> None:
        # OpenClaw refuses to start on a policy that has both lists.
        key = "allow" if self.config.items(*policy, "allow") else "alsoAllow"
        self.config.add_item(*policy, key, item=self.rule)


class Hermes(Client):
    """Hermes calls MCP tools without asking, so it needs no permission."""

    name = "hermes"
    syntax = "YAML"
    servers = ("mcp_servers",)
    startup_wait = ("mcp_discovery_timeout", 60.5)

    def config_path(self) -> Path:
        return path_from("HERMES_HOME", Path.home() / ".hermes") / "config.yaml"


class Codex(Client):
    name = "codex"
    syntax = "TOML"
    servers = ("mcp_servers",)
    defaults: ClassVar[dict[str, Any]] = {"startup_timeout_sec": 60, "tool_timeout_sec": 120}
    startup_wait = ("mcp_optional_startup_grace_ms", 60_500)
    variable = None

    def config_path(self) -> Path:
        return path_from("CODEX_HOME", Path.home() / ".codex") / "config.toml"

    def allow(self, vault: str) -> None:
        super().allow(vault)
        self.config.put(*self.entry, "default_tools_approval_mode", value="approve")

    def disallow(self) -> None:
        super().disallow()
        self.config.drop_if(*self.entry, "default_tools_approval_mode", value="approve")


class Gemini(Client):
    name = "gemini"
    syntax = "JSONC"
    servers = ("mcpServers",)
    # Without it, `gemini mcp list` waits only 5 seconds.
    defaults: ClassVar[dict[str, Any]] = {"timeout": 60_000}
    variable = r"\$[\w{]"

    def config_path(self) -> Path:
        return path_from("GEMINI_CLI_HOME", Path.home()) / ".gemini" / "settings.json"

    def allow(self, vault: str) -> None:
        self.config.put(*self.entry, "trust", value=True)
        # Gemini CLI starts no MCP server in a folder that it does not trust. Trust covers subfolders and
        # loads their settings, so the vault, where other agents write, is kept out of it.
        default = self.config_path().with_name("trustedFolders.json")
        folders = self.open(path_from("GEMINI_CLI_TRUSTED_FOLDERS_PATH", default), "JSONC")
        home = str(Path.home())
        for folder, level in ((home, "TRUST_FOLDER"), (vault, "DO_NOT_TRUST")):
            if folders.get(folder) is None:
                folders.put(folder, value=level)
        if folders.get(home) == "DO_NOT_TRUST":
            self.warnings.append(f"{folders.path}: {home} is not trusted, so no MCP server starts there.")

    def disallow(self) -> None:
        # Folder trust stays: it may be the user's own, and other servers need it.
        self.config.drop_if(*self.entry, "trust", value=True)


PROGRAMS: dict[str, type[Client]] = {
    program.name: program for program in (ClaudeCode, OpenClaw, Hermes, Codex, Gemini)
}
