"""Keeps copies of the fleet file in step with the one that the nodes hold."""

from dataclasses import dataclass
from pathlib import Path

from kbfleet.changes import Change
from kbfleet.config.edit import set_value
from kbfleet.config.load import parse_fleet, read_fleet_text
from kbfleet.config.model import FleetConfig
from kbfleet.digests import digest_of
from kbfleet.errors import StaleFleetFileError
from kbfleet.model.state import State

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
        return self.config.revision < state.revision


def revised(file: FleetFile, state: State, change: Change) -> FleetFile:
    """The file that `change` is planned from."""
    if change.edit and digest_of(file.text) in state.earlier_files:
        file = file.with_text(state.fleet_file)  # a copy with no edit of its own just catches up
    if file.is_behind(state):
        raise StaleFleetFileError(
            f"{file.path} is at revision {file.config.revision}, and a script has since taken the fleet to "
            f"revision {state.revision}. Applying this copy could undo that.",
            "`kbfleet pull` fetches the current file and keeps yours beside it.",
        )
    if change.edit:
        return file.with_text(set_value(change.edit(file.text), ["revision"], file.config.revision + 1))
    return file


def remember(state: State, before: FleetFile, now: FleetFile) -> None:
    seen = [*state.earlier_files, digest_of(state.fleet_file), digest_of(before.text)]
    state.earlier_files = [entry for entry in dict.fromkeys(seen) if entry != digest_of(now.text)][
        -REMEMBERED_FILES:
    ]
    state.fleet_file, state.revision = now.text, now.config.revision
