"""Digests of what the machines should have, against which a plan compares what they do have."""

from dataclasses import dataclass
from pathlib import Path

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.util.digests import digest_of
from kbwire import __version__


@dataclass(frozen=True)
class Digests:
    config: FleetConfig
    node_package: str
    guest_package: str
    node: str
    software: str
    # After its first dot, it lists what the template holds for only some agents. The others disregard that.
    template: str
    programs: dict[str, str]
    agents: dict[AgentKey, str]  # of what is particular to each
    node_roles: dict[str, str]
    filter_files: dict[str, str]
    certificates: dict[str, str]
    instructions: dict[Path, str]  # the text of each file that an agent's `instructions` name

    def is_of_this_release(self, node_software: str) -> bool:
        return node_software.partition("/")[0] == __version__

    def is_current(self, template: str) -> bool:
        """Check whether clones of that template are up to date, whichever programs and packages it holds."""
        return template.partition(".")[0] == self.template.partition(".")[0]

    def holds_packages(self, template: str, key: AgentKey) -> bool:
        """Check whether a clone of that template can install an agent's packages with no network."""
        own = set(self.config.agent(key.workspace, key.name).packages) - set(self.config.defaults.packages)
        return all(extra_in_name(package) in template.split(".") for package in own)

    def baked_roles(self, template: str, key: AgentKey) -> str:
        """Return what an agent's digest would be if it needed nothing but what that template holds."""
        defaults = self.config.defaults
        program = self.config.agent(key.workspace, key.name).installed_program
        if program and extra_in_name(self.programs[program]) not in template.split("."):
            program = ""
        return digest_of(
            list(defaults.clients), [], {}, *installed(self.programs, program, defaults.packages)
        )


def extra_in_name(name: str) -> str:
    return digest_of(name)[:6]


def installed(programs: dict[str, str], program: str, packages: tuple[str, ...]) -> list[object]:
    return [programs.get(program), packages] if program or packages else []
