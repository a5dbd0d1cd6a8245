"""An operator's shell on an agent's VM."""

import shlex
import shutil

from kbfleet.ansible.inventory import ssh_config_for
from kbfleet.changes import find_agent
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.paths import AGENT_USER
from kbfleet.domain.state import State
from kbfleet.errors import KbfleetError


def find_running_agent(config: FleetConfig, state: State, agent: str) -> AgentKey:
    if config.is_stopped(key := find_agent(agent, state.agents())):
        raise KbfleetError(f"{key} is stopped.", f"Run `kbfleet agent start {key}`.")
    return key


def ssh_command(
    config: FleetConfig, state: State, agent: str, command: str, *, as_root: bool, with_terminal: bool
) -> list[str]:
    """Build the `ssh` command that runs `command` on a VM, or a login shell if it is empty."""
    if not shutil.which("ssh"):
        raise KbfleetError("There is no `ssh` command.", "Install the OpenSSH client.")
    key = find_running_agent(config, state, agent)
    if not as_root:
        command = shlex.join(["runuser", "--login", AGENT_USER, *(["--command", command] if command else [])])
    options = ["-F", str(ssh_config_for(config, state, key)), *(["-t"] if with_terminal else [])]
    return ["ssh", *options, "--", key.vm_name, *([command] if command else [])]
