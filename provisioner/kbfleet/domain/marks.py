"""The lines in a VM's description that say that it is ours, and that it is in quarantine."""

import re
from dataclasses import dataclass

from kbfleet.config.agent_key import NO_AGENT, AgentKey

_MARK = re.compile(r"^kbfleet/1 fleet=(\S+) vmid=(\d+) template=(\S+)(?: agent=(\S+/\S+))?\s*$", re.MULTILINE)
QUARANTINE_LINE = "kbfleet/1 quarantined"


@dataclass(frozen=True)
class Mark:
    fleet: str
    vmid: int  # a copy inherits the description, and is told apart by this
    template: str  # the digest of the template that it is, or that it was cloned from
    agent: AgentKey = NO_AGENT

    def __str__(self) -> str:
        agent = f" agent={self.agent}" if self.agent else ""
        return f"kbfleet/1 fleet={self.fleet} vmid={self.vmid} template={self.template}{agent}"

    def written_into(self, description: str) -> str:
        """Return the description with this mark, and with whatever else an operator wrote there."""
        return _MARK.sub(str(self), description) if _MARK.search(description) else str(self)


def read_mark(description: str) -> Mark | None:
    match = _MARK.search(description)
    return Mark(match[1], int(match[2]), match[3], AgentKey(match[4] or "")) if match else None


def says_quarantined(description: str) -> bool:
    return QUARANTINE_LINE in map(str.strip, description.splitlines())


def with_quarantine(description: str, quarantined: bool) -> str:
    lines = [line for line in description.splitlines() if line.strip() != QUARANTINE_LINE]
    return "\n".join(lines + [QUARANTINE_LINE] * quarantined)
