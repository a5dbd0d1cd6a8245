"""Keeps copies of the fleet file in step with the one that the nodes hold."""

import os
import socket
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbfleet.changes import Change
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.document import FleetDocument
from kbfleet.config.edit import set_value
from kbfleet.config.load import parse_fleet, read_fleet_text
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.engine.plan.actions import RemoveAgent
from kbfleet.engine.plan.steps import Consent, Plan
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

    @cached_property
    def place(self) -> str:
        """A digest of the computer and the path, which tells this copy from the others."""
        return digest_of(socket.gethostname(), os.path.realpath(self.path))

    def is_behind(self, state: State) -> bool:
        """Check whether a command has edited the fleet since this copy was made."""
        return self.config.revision < state.revision

    def is_earlier(self, state: State) -> bool:
        """Check whether this very text was applied before the current one."""
        return digest_of(self.text) in state.earlier_files

    def caught_up(self, state: State) -> "FleetFile":
        """Return the current file in place of an earlier one, which holds no edit of its own."""
        return self.with_text(state.fleet_file) if self.is_earlier(state) else self

    def is_older(self, state: State) -> bool:
        """Check whether this copy seems to date from before the file that was last applied.

        An edited copy does if it lies elsewhere, and has none of the settings that were added last.
        """
        if self.is_earlier(state):
            return True
        if not state.added_at or self.text == state.fleet_file or self.place == state.applied_from:
            return False
        latest = max(state.added_at.values())
        return all(state.added_at.get(setting) != latest for setting in _settings(self.text))

    def lacks(self, state: State) -> list[str]:
        """List the workspaces and agents that exist, and that the file does not have."""
        return [name for name in (*state.workspaces, *state.agents()) if not self.config.declares(name)]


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
    if different := _differences(file.config, asked, AgentKey(change.intent.only).workspace):
        raise AlreadyExistsError(
            f"{change.intent.only} exists with other settings: {', '.join(different)}.",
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


def guard_older_copy(plan: Plan, file: FleetFile, state: State, change: Change) -> Plan:
    """Add a consent to the plan if it destroys something on the word of an older copy."""
    if not file.is_older(state):
        return plan
    lost = [step for step in plan.steps if step.destroys or step.change == "remove"]
    if change.edit and file.is_earlier(state):
        # The copy has caught up. What its owner named, or could see in it, is theirs to remove.
        unseen = set(file.lacks(state)) - {change.intent.only}
        lost = [step for step in lost if isinstance(step.action, RemoveAgent) and step.action.agent in unseen]
    names = [step.subject for step in lost]
    if change.edit and not file.is_earlier(state):
        names += file.lacks(state)  # the edit makes this copy the current one, for the next apply to follow
    if not names:
        return plan
    text = (
        f"{file.path} looks older than the fleet file that was last applied, and would destroy or remove: "
        f"{', '.join(names)}. Unless you undid that edit on purpose, run `kbfleet pull` instead."
    )
    return replace(plan, consents={**plan.consents, Consent.STALE_FILE: text})


def remember(state: State, before: FleetFile, now: FleetFile) -> None:
    """Record `now` as the file that was last applied."""
    if state.fleet_file not in ("", now.text):
        known, present = _settings(state.fleet_file), _settings(now.text)
        kept = {setting: serial for setting, serial in state.added_at.items() if setting in present}
        state.added_at = kept | dict.fromkeys(sorted(present - known), state.serial)
    seen = [*state.earlier_files, digest_of(state.fleet_file), digest_of(before.text)]
    state.earlier_files = [entry for entry in dict.fromkeys(seen) if entry != digest_of(now.text)][
        -REMEMBERED_FILES:
    ]
    if state.fleet_file != now.text:
        state.applied_from = now.place
    state.fleet_file, state.revision = now.text, now.config.revision


def _settings(text: str) -> set[str]:
    """Return a digest of each key of a fleet file, with its value if that is a single one."""
    return {
        digest_of(keys, None if isinstance(value, dict | list) else value)
        for keys, value in FleetDocument(text).walk()
    }
