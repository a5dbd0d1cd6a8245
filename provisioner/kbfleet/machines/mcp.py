"""Calling the tools on a VM as its agent would."""

from kbfleet.domain.paths import AGENT_USER, GUEST_VAULT
from kbfleet.errors import CommandError
from kbfleet.machines.ssh import Process
from kbfleet.util.text import printable
from kbvault.mcp_client import McpClient


def as_agent(*command: str) -> list[str]:
    user = (f"--reuid={AGENT_USER}", f"--regid={AGENT_USER}", "--init-groups", "--reset-env")
    return ["setpriv", *user, *command]


def serve_command(*, probe: bool) -> list[str]:
    """Build the command that serves MCP as the agent.

    A probe is not an agent session, and leaves no trace in the workspace's usage.
    """
    marker = ["env", "KB_PROBE=1"] if probe else []
    return as_agent(*marker, "/usr/local/bin/kb", "serve", "--vault", GUEST_VAULT)


def mcp_session(process: Process) -> McpClient:
    def complaint(answer: str) -> CommandError:
        return CommandError(f"The MCP server gave no usable answer: {printable(answer, 200)}")

    return McpClient(process, "kbfleet", complaint)
