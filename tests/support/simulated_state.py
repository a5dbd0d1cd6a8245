"""A node's way to the fleet's state, with /etc/pve in the lab's memory."""

import threading
from contextlib import nullcontext

from kbfleet.domain.paths import state_folder
from kbfleet.errors import CommandError, SshError
from kbfleet.machines.state_files import NodeStanding

LARGEST_FILE = 1 << 20
COMMIT = "commit"
_ONE_AT_A_TIME = threading.RLock()


def stored_files(cluster, fleet="studio"):
    folder = f"{state_folder(fleet)}/"
    everything = list(cluster.node_files.items())
    return {path.removeprefix(folder): text for path, text in everything if path.startswith(folder)}


def store_files(cluster, files, fleet="studio"):
    """An empty text deletes a file."""
    for path, text in files.items():
        if text:
            cluster.node_files[f"{state_folder(fleet)}/{path}"] = text
        else:
            cluster.node_files.pop(f"{state_folder(fleet)}/{path}", None)


def forget_state(cluster, fleet="studio"):
    store_files(cluster, dict.fromkeys(stored_files(cluster, fleet), ""), fleet)


def as_format_2(cluster, **changes):
    """Leave the state as earlier releases kept it: a whole copy on each node, and nothing in /etc/pve."""
    state = cluster.fleet().state().model_copy(update={"version": 2} | changes)
    forget_state(cluster)
    for system in cluster.nodes.values():
        system.states["studio"] = state.model_dump_json(exclude={"awaited"})
    return state


class SimulatedStateFiles:
    def __init__(self, cluster, system, fleet):
        self.cluster, self.system, self.fleet = cluster, system, fleet

    def kept_open(self):
        return nullcontext()

    def look(self):
        if not self.system.reachable:
            raise SshError(f"No root SSH to node {self.system.name}.")
        quorate, note = self.cluster.has_quorum(self.system.name), self.system.states.get(self.fleet, "")
        return NodeStanding(True, quorate, int(self._text(COMMIT) or 0), note)

    def read(self, paths, once=()):
        with _ONE_AT_A_TIME:
            files = {path: text for path in paths if (text := self._text(path))}
            folders = [path for path in (*paths, *once) if path.endswith("/")]
            prefixes = tuple(f"{state_folder(self.fleet)}/{folder}" for folder in folders)
            everything = list(self.cluster.api_server._cluster.files)  # the names alone, as a listing has
            for path in [path for path in everything if path.startswith(prefixes)]:
                path = path.removeprefix(f"{state_folder(self.fleet)}/")
                files[path] = self._text(path)
            return self._text(COMMIT), files

    def commit(self, after, files):
        with self.cluster.writing("state", self.system.name), _ONE_AT_A_TIME:
            if not self.cluster.has_quorum(self.system.name):
                raise CommandError("/etc/pve: Permission denied.")
            assert all(len(text.encode()) <= LARGEST_FILE for text in files.values())
            if after != self._text(COMMIT):
                return False
            store_files(self.cluster, {**files, COMMIT: str(int(after or 0) + 1)}, self.fleet)
            return True

    def write_note(self, text):
        with self.cluster.writing("note", self.system.name):
            self.system.states[self.fleet] = text

    def _text(self, path):
        return self.cluster.node_files.get(f"{state_folder(self.fleet)}/{path}", "")
