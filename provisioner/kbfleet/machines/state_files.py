"""A fleet's state as one node offers it: the cluster's files, and the node's own note."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from kbfleet.machines.scripts import python_script
from kbfleet.machines.ssh import Shell


@dataclass(frozen=True)
class NodeStanding:
    """A node's part in its cluster. One with no cluster has quorum."""

    mounted: bool  # /etc/pve
    quorate: bool
    commits: int  # how many changes of the fleet it has seen
    note: str  # its state.json


class StateFiles:
    def __init__(self, shell: Shell, fleet: str) -> None:
        self._shell, self._fleet = shell, fleet

    def look(self) -> NodeStanding:
        return NodeStanding(**self._run("look"))

    def read(self, paths: Collection[str], once: Collection[str] = ()) -> tuple[str, dict[str, str]]:
        """Return the current commit, and the texts of these files and folders.

        The folders in `once` are not read again if a change comes in between.
        """
        found = self._run("read", paths=list(paths), once=list(once))
        return found["commit"], found["files"]

    def commit(self, after: str, files: Mapping[str, str]) -> bool:
        """Write all of these or none, unless another commit has followed `after`. An empty text deletes."""
        return bool(self._run("commit", after=after, files=files))

    def write_note(self, text: str) -> None:
        self._run("write_note", text=text)

    def _run(self, operation: str, **arguments: object) -> Any:
        command = python_script("state_files", self._fleet, operation)
        return json.loads(self._shell.run(command, input=json.dumps(arguments).encode(), timeout=600).stdout)
