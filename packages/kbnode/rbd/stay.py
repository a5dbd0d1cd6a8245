"""A vault's stay on this node: the node's own record that it holds the vault, and where its parts lie."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kbnode.rbd.pool import on_node, run
from kbvault.store import state_files

_FOLDER = "/var/lib/kbfleet/rbd"


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass
class Stay:
    """It lasts through reboots, until the vault is taken down."""

    workspace: str
    fleet: str
    volume: str
    token: str = field(default_factory=new_token)  # an export holds only for the stay that it was written in
    state_size: int = 0  # zero until the vault has been mounted

    @classmethod
    def of(cls, workspace: str) -> "Stay | None":
        saved = state_files.load(on_node(f"{_FOLDER}/{workspace}.json"))
        return cls(**saved) if saved else None

    @classmethod
    def all(cls) -> list["Stay"]:
        return list(filter(None, (cls.of(file.stem) for file in sorted(on_node(_FOLDER).glob("*.json")))))

    def save(self) -> None:
        self.state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write(self.state.with_suffix(".json"), state_files.as_lines([asdict(self)]).decode())

    def end(self) -> None:
        self.state.with_suffix(".json").unlink(missing_ok=True)

    @property
    def notes(self) -> Path:
        return on_node(f"/data/vaults/{self.workspace}")

    @property
    def state(self) -> Path:
        """Where the second image is mounted. It is one of its own, since guests can guess NFS handles."""
        return on_node(f"{_FOLDER}/{self.workspace}")

    @property
    def parts(self) -> dict[str, Path]:
        """The folders of that image, each with the place where its service looks for it on any backing."""
        return {
            "keeper": on_node(f"/var/lib/kbfleet/keeper/{self.workspace}"),
            "tasks": on_node(f"/var/lib/kb-tasks/{self.fleet}/{self.volume}"),
            "gateway": on_node(f"/var/lib/kb-gateway/{self.fleet}/{self.volume}"),
        }


@contextmanager
def turn(name: str) -> Iterator[None]:
    """Hold one of the node's locks in /run."""
    with on_node(f"/run/kbfleet-{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def device_at(place: Path) -> str:
    """Return what is mounted there, or nothing."""
    return run(
        "findmnt", "--noheadings", "--nofsroot", "-o", "SOURCE", "--mountpoint", place, accept=(0, 1)
    ).strip()


def write(file: Path, text: str, mode: int = 0o644) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    state_files.replace(file, text.encode(), durable=True, mode=mode)
    state_files.sync_folder(file.parent)
