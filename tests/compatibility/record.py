"""Writes one of each thing that a release stores. `scripts/record-release` runs it."""

import json
import os
import sys
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path

from kbfleet.config.file import read_fleet_text
from kbfleet.config.load import parse_fleet
from kbfleet.domain.marks import read_mark
from tests.node.keeper.test_sync import FAKE_SSH, Laptop
from tests.support.fleet_text import fleet_text
from tests.support.keeper import running_keeper
from tests.support.simulated_cluster import Cluster
from tests.support.simulated_state import stored_files

WORKSPACES = """\
workspaces:
  atelier:  # l'équipe
    description: Mémoire de l'été
    language: fr
    agents:
      alice:
        memory: 4G
      bob: {}
"""
NOTES = {
    "Leçons/été.md": b"\xef\xbb\xbfun\r\ndeux\r\n",
    "Leçons/latin.md": b"caf\xe9\n",
    "fixes/nfs.md": b"# NFS\n\nRestart it.\n",
    "projects/plan.md": b"# Plan\n\n## State\n\nRunning.\n\n## History\n\n- 2026-01-05 began\n",
}


def fleet_files():
    text = fleet_text(WORKSPACES)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        yield encoding, text.encode(encoding)
        yield f"{encoding}-bom", f"\ufeff{text}".encode(encoding)
    for name, ending in {"crlf": "\r\n", "cr": "\r", "cr-crlf": "\r\r\n"}.items():
        yield name, text.replace("\n", ending).encode()
    for name, step in {"tabs": "\t", "four-spaces": "    ", "non-breaking-spaces": "\xa0\xa0"}.items():
        yield name, fleet_text(WORKSPACES.replace("  #", " #").replace("  ", step)).encode()


def read_settings(file):
    return parse_fleet(read_fleet_text(file), Path("/fleet.yml")).model_dump(mode="json")


def write_fleet_files(folder):
    folder.mkdir()
    for name, content in fleet_files():
        (folder / f"{name}.yml").write_bytes(content)
    (settings,) = {json.dumps(read_settings(file)) for file in folder.iterdir()}
    return {"settings": json.loads(settings)}


def write_fleet_state(scratch):
    with Cluster(scratch) as cluster:
        cluster.apply()
        cluster.fleet().remove_workspace("labo")
        state = {
            "state_files": stored_files(cluster),
            "state": cluster.fleet().state().model_dump(mode="json"),
        }
        descriptions = [vm.config["description"] for vm in cluster.vms().values()]
    return state | {"marks": {description: asdict(read_mark(description)) for description in descriptions}}


def write_workspace(folder, scratch):
    (scratch / "ssh").write_text(FAKE_SSH)
    (scratch / "ssh").chmod(0o755)
    os.environ["PATH"] = f"{scratch}{os.pathsep}{os.environ['PATH']}"
    laptop = Laptop(folder / "laptop")
    with running_keeper(folder / "node") as site:
        for path, content in {**NOTES, "gone.md": b"Deleted later.\n"}.items():
            site.write(path, content)
        site.write("fixes/nfs.md", NOTES["fixes/nfs.md"] + b"\nOr reboot.\n", agent="beta")
        site.write("run.sh", "echo refused\n")
        (site.root / "gone.md").unlink()
        site.keeper.guard.catch_up()
        site.tasks.start("lab", "alpha", "Première tâche", task_id="first")
        site.spool("alpha", 1, ("read", {"path": "fixes/nfs.md"}))
        laptop.sync()
        laptop.write("Journal.md", "Écrit à la main.\n")
        laptop.sync()
        site.keeper.guard.catch_up()
        site.vaults.backup("lab", folder / "backup.tar")
        return contents(site) | {"quarantine": [asdict(item) for item in site.vaults.quarantine("lab")]}


def contents(site):
    """All that both a keeper's folders and a backup hold."""
    return {
        "notes": {path: content.hex() for path, content in site.notes().items()},
        "history": [asdict(version) for version in site.vaults.log("lab")],
        "usage": [use.path for use in site.keeper.usage.records()],
    }


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def record(target):
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        stored, scratch = Path(temporary, "stored"), Path(temporary, "scratch")
        for folder in (stored, scratch):
            folder.mkdir()
        os.environ["XDG_CACHE_HOME"] = temporary
        expected = {
            **write_fleet_files(stored / "fleet-files"),
            **write_fleet_state(scratch),
            "workspace": write_workspace(stored, scratch),
        }
        (stored / "node/state/checked.json").unlink()  # a cache, of this machine's paths and inodes
        (stored / "expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(target / "stored.tar.gz", "w:gz") as tar:
            tar.add(stored, ".", filter=without_owner)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
