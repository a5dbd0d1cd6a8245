"""A VM's operating system."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kbfleet.domain.guest_settings import GuestSettings
from kbfleet.domain.observed import GuestFacts
from kbfleet.domain.paths import AGENT_USER, GUEST_VAULT
from kbfleet.errors import CommandError
from kbfleet.machines.mcp import as_agent, mcp_session, serve_command
from kbfleet.machines.scripts import python_script, script
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.resources import render
from kbfleet.util.text import printable
from kbvault.mcp_client import McpClient
from kbwire.programs import READY_FILE, SETTINGS_PATH, TASKS_FOLDER

MOUNT_OPTIONS = frozenset({"rw", "noexec", "nosuid", "nodev", "nosymfollow"})
_FRAMES = TypeAdapter[list[str] | None](list[str] | None)


class Guest:
    def __init__(self, shell: SshConnection) -> None:
        self.shell = shell

    def greet(self) -> str:
        """Log in, and return the host key that it showed."""
        return self.shell.host_key()

    def os_release(self) -> dict[str, str]:
        text = self.shell.run(script("read", "/etc/os-release")).stdout.decode(errors="replace")
        return dict(re.findall(r'^(\w+)="?(.*?)"?$', text, re.MULTILINE))

    def mirror_obstacle(self, wait: float) -> str:
        """Say why apt can reach none of its mirrors. Empty if it can, or if it needs none."""
        answer = self.shell.run(python_script("apt_mirrors", str(wait)), timeout=300).stdout
        return printable(answer.decode(errors="replace"))

    def await_cloud_init(self) -> None:
        done = self.shell.run(["cloud-init", "status", "--wait", "--long"], timeout=600, check=False)
        if done.status not in (0, 2):  # 2: finished, having warned about Proxmox's deprecated `user:` key
            report = printable(done.stdout.decode(errors="replace") + done.stderr)
            raise CommandError(f"cloud-init failed on {self.shell.target.label}: {report}")

    def reaches(self, address: str, port: int) -> bool:
        try_connect = ["timeout", "3", "bash", "-c", 'exec 3<>"/dev/tcp/$0/$1"', address, str(port)]
        return self.shell.run(try_connect, check=False).status == 0

    def forged_frames(self, node: str, unused: Sequence[str], wait: float) -> list[str] | None:
        """Send frames from `unused` addresses, and name those that arrived. None if that cannot be told."""
        asked = json.dumps({"node": node, "unused": unused, "wait": wait})
        try:
            return _FRAMES.validate_json(self.shell.run(python_script("forged_frames", asked)).stdout)
        except ValidationError:
            return None

    def set_host_name(self, name: str) -> None:
        self.shell.run(script("set_host_name", name))

    def mount(self, source: str) -> None:
        units = (render(f"guest/home-agent-kb.{kind}.j2", source=source) for kind in ("mount", "timer"))
        self.shell.run(script("guest_mount", GUEST_VAULT, source, *units), timeout=180)

    def write_settings(self, settings: GuestSettings) -> None:
        environment = "\n".join(f"{name}={value}" for name, value in settings.environment.items())
        proxy, program = settings.environment.get("http_proxy", ""), settings.program
        sudoer = AGENT_USER if settings.sudo else ""
        self.shell.run(
            script("guest_settings", environment, proxy, sudoer),
            input=program.to_json().encode() if program else b"",
        )

    def set_up_program(self) -> None:
        """Give the agent's program its vault and its gateway."""
        self.shell.run(as_agent("/usr/local/bin/kb", "program", "setup"))

    def start_worker(self) -> None:
        """Let the agent take tasks, which `write_settings` has stopped."""
        ready, unit = (
            Path(SETTINGS_PATH).with_name(READY_FILE),
            render("guest/kb-worker.service.j2", user=AGENT_USER),
        )
        self.shell.run(script("start_worker", TASKS_FOLDER, str(ready), AGENT_USER, unit))

    def facts(self, source: str) -> GuestFacts:
        output = self.shell.run(script("guest_facts", GUEST_VAULT), timeout=15).stdout
        mount, command, service, worker, *_ = [*output.decode(errors="replace").splitlines(), "", "", "", ""]
        mounted_from, _, _, options, *_ = [*mount.split(), "", "", "", ""]
        release = re.fullmatch(r"opt/kbvault/([0-9a-f]{12})-py[\d.]+/kb", command)
        return GuestFacts(
            mounted=mounted_from == source and MOUNT_OPTIONS.issubset(options.split(",")),
            package=release[1] if release else "",
            service=service == "active",
            worker=worker[:64],
        )

    def mcp(self, *, probe: bool = False) -> McpClient:
        """Start an agent session."""
        return mcp_session(self.shell.start(serve_command(probe=probe)))

    def probe(self) -> None:
        """Make one MCP call against the mounted vault."""
        with self.mcp(probe=True) as session:
            result = session.call("list_notes", limit=1)
        if result.is_error:
            raise CommandError(f"The MCP server on {self.shell.target.label} says: {printable(result.text)}")

    def seal(self) -> None:
        """Remove all that would let clones share an identity."""
        self.shell.run(script("seal", GUEST_VAULT))

    def close(self) -> None:
        self.shell.close()
