"""What registering means for any client: one entry named `kb`, and permission to call its tools."""

import os
from pathlib import Path
from typing import Any, ClassVar

from kbvault.clients.document import SettingsFile
from kbvault.clients.text_file import TextFile

SERVER_NAME = "kb"


class Client:
    """One user's settings for one agent program. Edits stay in `documents` and `texts` until saved."""

    name: ClassVar[str]
    syntax: ClassVar[str]
    # Where the client lists its MCP servers.
    servers: ClassVar[tuple[str, ...]]
    # Keys of the entry that are set once, and that the user may then tune.
    defaults: ClassVar[dict[str, Any]] = {}
    # A top-level key and its value, for a client that starts its first turn without a slow server. An
    # unattended run may have no second turn. The figure is odd so that it is not mistaken for the user's.
    startup_wait: ClassVar[tuple[str, float] | None] = None
    # Text that the client would take for a variable in an argument, as a regular expression.
    variable: ClassVar[str | None] = r"\$\{"

    def __init__(self) -> None:
        self.documents: dict[Path, SettingsFile] = {}
        self.texts: dict[Path, TextFile] = {}
        self.warnings: list[str] = []
        self.entry = (*self.servers, SERVER_NAME)

    def config_path(self) -> Path:
        raise NotImplementedError

    def allow(self, vault: str) -> None:
        """Let an agent call the vault's tools without a prompt."""
        if self.startup_wait:
            key, value = self.startup_wait
            if self.config.get(key) is None:
                self.config.put(key, value=value)

    def disallow(self) -> None:
        """Take back what `allow` gave."""
        if self.startup_wait:
            key, value = self.startup_wait
            self.config.drop_if(key, value=value)

    @property
    def config(self) -> SettingsFile:
        return self.open(self.config_path(), self.syntax)

    def open(self, path: Path, syntax: str) -> SettingsFile:
        if path not in self.documents:
            self.documents[path] = SettingsFile(path, syntax)
        return self.documents[path]

    def open_text(self, path: Path) -> TextFile:
        if path not in self.texts:
            self.texts[path] = TextFile(path)
        return self.texts[path]

    def register(self, command: str, vault: str) -> None:
        entry = self.config.get(*self.entry)
        if not entry:
            arguments = ["serve", "--vault", vault]
            self.config.put(*self.entry, value={"command": command, "args": arguments, **self.defaults})
            return
        if not _is_ours(entry):
            problem = f"another MCP server is already named {SERVER_NAME}"
            raise self.config.refusal(problem, "Rename or remove it, then try again.")
        self.config.put(*self.entry, "command", value=command)
        self.config.put(*self.entry, "args", value=_with_vault(entry["args"], vault))
        for key, value in self.defaults.items():
            if key not in entry:
                self.config.put(*self.entry, key, value=value)

    def unregister(self) -> None:
        if not os.path.lexists(self.config_path()):
            return
        entry = self.config.get(*self.entry)
        if _is_ours(entry):
            self.disallow()
            self.config.drop(*self.entry)
        elif entry:
            self.warnings.append(
                f"{self.config.path}: {SERVER_NAME} is another MCP server there, so it stays."
            )


def path_from(variable: str, default: Path) -> Path:
    """Return the place that an environment variable names, as the client itself would read it."""
    value = os.environ.get(variable, "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else default


def _is_ours(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
        return False
    return os.path.basename(str(entry.get("command"))) == "kb" and entry["args"][:1] == ["serve"]


def _with_vault(arguments: list[Any], vault: str) -> list[Any]:
    """Keeps the options that the user added."""
    arguments = [argument for argument in arguments if not str(argument).startswith("--vault=")]
    if "--vault" not in arguments:
        return [*arguments, "--vault", vault]
    at = arguments.index("--vault") + 1
    return [*arguments[:at], vault, *arguments[at + 1 :]]
