"""Keeps copies of the fleet file in step with the one that the nodes hold."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbfleet.changes import Change
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.edit import set_value
from kbfleet.config.file import read_fleet_text
from kbfleet.config.load import parse_fleet
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.domain.state_summary import digest_of_names
from kbfleet.errors import AlreadyExistsError, StaleFleetFileError
from kbfleet.util.digests import digest_of

REMEMBERED_FILES = 500


@dataclass(frozen=True)
class FleetFile:
    path: Path
    text: str
    config: FleetConfig

    @classmethod
    def read(cls, path: Path) -> "FleetFile":
        text = read_fleet_text(path)
        return cls(path, text, parse_fleet(text, path))

    def with_text(self, text: str) -> "FleetFile":
        return self if text == self.text else FleetFile(self.path, text, parse_fleet(text, self.path))

    def is_behind(self, state: State) -> bool:
        """Check whether a command has edited the fleet since this copy was made."""
        return self.config.revision < state.revision

    def is_earlier(self, state: State) -> bool:
        """Check whether this very text was applied before the current one."""
        return digest_of(self.text) in state.earlier_files

    def caught_up(self, state: State) -> "FleetFile":
        """Return the current file in place of an earlier one, which holds no edit of its own."""
        return self.with_text(state.fleet_file) if self.is_earlier(state) else self

    def lacks(self, state: State) -> list[str]:
        """List the workspaces and agents that exist, and that the file does not have."""
        return [name for name in (*state.workspaces, *state.agents()) if not self.config.declares(name)]

    def accounts_for(self, state: State, read: Collection[str]) -> bool:
        """Check whether it names just the workspaces and agents that exist, beside those that were read."""
        declared = self.config.workspaces
        own = sum(digest_of_names(name, declared[name].agents) for name in read if name in declared)
        return state.unread.has_names(self._digest_of_names - own)

    @cached_property
    def _digest_of_names(self) -> int:
        return sum(digest_of_names(name, one.agents) for name, one in self.config.workspaces.items())


def revised(file: FleetFile, state: State, change: Change) -> FleetFile:
    """Return the file that `change` is planned from."""
    if change.edit:
        file = file.caught_up(state)
    if file.is_behind(state):
        raise StaleFleetFileError(
            f"{file.path} is at revision {file.config.revision}, and a script has since taken the fleet to "
            f"revision {state.revision}. Applying this copy could undo that.",
            "`kbfleet pull` fetches the current file and keeps yours beside it.",
        )
    if not change.edit:
        return file
    try:
        if (edited := change.edit(file.text)) == file.text:
            return file
        return file.with_text(set_value(edited, ["revision"], file.config.revision + 1))
    except AlreadyExistsError:
        if not change.undo:
            raise
    asked = file.with_text(change.edit(change.undo(file.text))).config
    if different := _differences(file.config, asked, AgentKey(change.request.only).workspace):
        raise AlreadyExistsError(
            f"{change.request.only} exists with other settings: {', '.join(different)}.",
            "Ask for those that it has, or edit the fleet file and apply.",
        )
    return file


def _differences(present: FleetConfig, asked: FleetConfig, workspace: str) -> list[str]:
    """Name the settings that differ in meaning. Agents that were added since do not count."""
    old, new = present.workspaces[workspace], asked.workspaces[workspace]
    names = [name for name, value in new if name != "agents" and value != getattr(old, name)]
    for agent in new.agents:
        if agent not in old.agents:
            names.append(f"agents.{agent}")
            continue
        own = present.agent(workspace, agent)
        names += [
            f"agents.{agent}.{name}"
            for name, value in asked.agent(workspace, agent)
            if value != getattr(own, name)
        ]
    return names


def remember(state: State, before: FleetFile, now: FleetFile) -> None:
    """Record `now` as the file that was last applied."""
    seen = dict.fromkeys([*state.earlier_files, digest_of(state.fleet_file), digest_of(before.text)])
    seen.pop(digest_of(now.text), None)
    state.earlier_files = list(seen)[-REMEMBERED_FILES:]
    state.fleet_file, state.revision = now.text, now.config.revision
