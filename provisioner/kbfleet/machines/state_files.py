"""A fleet's state as one node offers it: the cluster's files, and the node's own note."""

import json
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from kbfleet.machines.scripts import python_script
from kbfleet.machines.ssh import Process, Shell
from kbfleet.machines.ssh.connection import SshConnection

ANSWER_SECONDS = 600


@dataclass(frozen=True)
class NodeStanding:
    """A node's part in its cluster. One with no cluster has quorum."""

    mounted: bool  # /etc/pve
    quorate: bool
    commits: int  # how many changes of the fleet it has seen
    note: str  # its state.json


class StateFiles:
    def __init__(self, shell: Shell, fleet: str) -> None:
        self._shell, self._command = shell, python_script("state_files", fleet)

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
        return json.loads(self._ask(json.dumps([operation, arguments])))

    def _ask(self, request: str) -> str:
        return self._shell.run(self._command, input=request.encode(), timeout=ANSWER_SECONDS).stdout.decode()


class ConnectedStateFiles(StateFiles):
    """Can have one process answer many calls, since starting one takes longer than most of them."""

    def __init__(self, connection: SshConnection, fleet: str) -> None:
        super().__init__(connection, fleet)
        self._connection, self._asking = connection, threading.Lock()
        self._process: Process | None = None

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        with closing(self._connection.start(self._command)) as self._process:
            try:
                yield
            finally:
                self._process = None

    def _ask(self, request: str) -> str:
        with self._asking:
            if process := self._process:
                self._process = None  # until it has answered: a late answer would pass for the next one
                process.send_line(request)
                answer, self._process = process.read_line(ANSWER_SECONDS), process
                return answer
        return super()._ask(request)
