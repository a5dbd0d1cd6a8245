"""Where the lab keeps its files, and what it tells its users about itself."""

import fcntl
import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from kblab.errors import LabError

FORMAT = 1
CEPH_STORAGE = "ceph"  # of a lab that is a cluster


def cache_folder() -> Path:
    return Path(os.environ.get("KBLAB_CACHE") or "/var/cache/kblab").absolute()


@dataclass(frozen=True)
class LabInfo:
    """How to reach a running lab. Tokens read USER@REALM!NAME=SECRET."""

    release: str
    api_url: str
    fingerprint: str
    ca_file: str
    node: str
    ssh_address: str
    ssh_port: int
    host_key: str
    key_file: str
    public_key: str
    known_hosts_file: str
    image_url: str
    image_sha256: str
    nameserver: str
    cores: int
    kvm: bool
    folder: str  # private to root, and removed with the lab
    logs: str
    tokens: list[str] = field(repr=False)  # those made by the setup commands
    admin_token: str = field(repr=False)
    model_url: str = ""  # of the scripted model, as the node reaches it
    model_ca_file: str = ""
    # Of a cluster: the SSH `port` and `host_key` of each further node.
    other_nodes: dict[str, dict[str, Any]] = field(default_factory=dict)


class State:
    """The state folder. The daemon holds a lock on it for as long as it lives."""

    def __init__(self) -> None:
        self.folder = Path(os.environ.get("KBLAB_STATE") or "/var/lib/kblab").absolute()
        self.run = self.folder / "run"
        self.logs = self.folder / "logs"
        self.daemon_log = self.logs / "lab.log"
        self.pid_file = self.run / "pid"
        self._lock_file = self.folder / "kblab.lock"
        self._info_file = self.run / "info.json"

    @property
    def exists(self) -> bool:
        return self._lock_file.exists()

    def lock(self) -> IO[str] | None:
        """The locked file, or None if a lab holds it."""
        if not self.exists and self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise LabError(
                f"{self.folder} holds files that are not the lab's.", "Set KBLAB_STATE to a new folder."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self._lock_file.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def prepare(self) -> None:
        for folder in (self.run, self.logs):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(mode=0o700)

    def clear(self, *, keep_logs: bool) -> None:
        shutil.rmtree(self.run, ignore_errors=True)
        if not keep_logs:
            shutil.rmtree(self.logs, ignore_errors=True)
            self._lock_file.unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()

    def save_info(self, info: LabInfo) -> None:
        draft = self._info_file.with_suffix(".new")
        draft.write_text(json.dumps({"version": FORMAT, **asdict(info)}))
        draft.rename(self._info_file)

    def load_info(self) -> LabInfo | None:
        try:
            fields = json.loads(self._info_file.read_text())
        except FileNotFoundError:
            return None
        if fields.pop("version") != FORMAT:
            raise LabError("Another version of kbfleet started this lab.", "Run `kbfleet lab down`.")
        return LabInfo(**fields)

    @contextmanager
    def control_socket(self) -> Iterator[tuple[socket.socket, str]]:
        """A new socket and the daemon's address, which stays short however deep the folder lies."""
        folder = os.open(self.run, os.O_PATH)
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                yield connection, f"/proc/self/fd/{folder}/control"
        finally:
            os.close(folder)
