"""The servers that are compared: how each is installed, started and asked.

Each peer runs in its fastest offline setup for keyword search that still sees outside edits,
with telemetry and update checks off.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from bench.client import Client, Launch, Reply
from bench.report import BenchError, progress
from kbfleet.resources import cache_folder

HITS = 10
KB = str(Path(sys.executable).with_name("kb"))
PARTIAL = "Partial answer"


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple[str, ...]  # {vault} and {home} are filled in, here and in the environment
    environment: Mapping[str, str] = field(default_factory=dict)
    search_tool: str = "search_notes"
    limit_argument: str = "limit"
    has_index: bool = True
    registry: str = ""
    requirement: str = ""
    version: str = ""

    def launch(self, vault: Path, home: Path, **more: str) -> Launch:
        """With a scratch home, and nothing of the user's environment."""
        home.mkdir(parents=True, exist_ok=True)
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        environment |= {key: value.format(vault=vault, home=home) for key, value in self.environment.items()}
        arguments = [part.format(vault=vault, home=home) for part in self.command[1:]]
        return Launch([self._program(), *arguments], environment | more, home / "stderr.log")

    def search(self, client: Client, query: str, seconds: float = 120) -> Reply:
        return client.call(self.search_tool, {"query": query, self.limit_argument: HITS}, seconds)

    def install(self) -> None:
        folder = self._folder()
        if (folder / "installed").exists():
            return
        progress(f"installing {self.name} {self.version} into {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        if self.registry == "npm":
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
            _run(["npm", "install", *quiet, "--prefix", str(folder), f"{self.requirement}@{self.version}"])
        else:
            _run([find_uv_bin(), "venv", "--no-project", "--python", _peer_python(), str(folder)])
            wanted = ["--python", str(folder / "bin" / "python"), f"{self.requirement}=={self.version}"]
            _run([find_uv_bin(), "pip", "install", "--compile-bytecode", *wanted])
        (folder / "installed").touch()

    def _folder(self) -> Path:
        return cache_folder("bench") / "peers" / f"{self.name}-{self.version}"

    def _program(self) -> str:
        if not self.registry:
            return self.command[0]
        return str(
            self._folder() / ("node_modules/.bin" if self.registry == "npm" else "bin") / self.command[0]
        )


OURS = Contender("kb", (KB, "serve", "--vault", "{vault}"))
_PEERS = (
    Contender(
        "mcpvault",
        ("mcpvault", "{vault}"),
        has_index=False,
        registry="npm",
        requirement="@bitbonsai/mcpvault",
        version="0.16.0",
    ),
    Contender(
        "markdown-vault-mcp",
        ("markdown-vault-mcp", "serve"),
        {
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "MARKDOWN_VAULT_MCP_SOURCE_DIR": "{vault}",
            "MARKDOWN_VAULT_MCP_INDEX_PATH": "{home}/index.db",
            "MARKDOWN_VAULT_MCP_READ_ONLY": "false",
            "MARKDOWN_VAULT_MCP_LOG_LEVEL": "WARNING",
        },
        search_tool="search",
        registry="pypi",
        requirement="markdown-vault-mcp[mcp,file-watcher]",
        version="5.1.0",
    ),
    Contender(
        "basic-memory",
        ("basic-memory", "mcp"),
        {
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "BASIC_MEMORY_HOME": "{vault}",
            "BASIC_MEMORY_AUTO_UPDATE": "false",
            "BASIC_MEMORY_NO_PROMOS": "1",  # its switch for analytics too
            "BASIC_MEMORY_LOGFIRE_ENABLED": "false",
            "BASIC_MEMORY_SEMANTIC_SEARCH_ENABLED": "false",
            "BASIC_MEMORY_LOG_LEVEL": "WARNING",
            "BASIC_MEMORY_INDEX_DELAY": "100",
        },
        limit_argument="page_size",
        registry="pypi",
        requirement="basic-memory",
        version="0.24.1",
    ),
)
PEERS = {peer.name: peer for peer in _PEERS}


def _peer_python() -> str:
    """basic-memory needs 3.12. uv finds or fetches one, but does not look among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return str(next(pyenv.glob("versions/3.12.*/bin/python"), "3.12"))


def _run(command: list[str]) -> None:
    hint = "Mend that, or leave the peer out with --peers."
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise BenchError(f"Installing a peer needs {command[0]}. {hint}") from None
    if done.returncode:
        raise BenchError(f"Could not install a peer: {done.stderr.strip()[-500:]}\n{hint}")
