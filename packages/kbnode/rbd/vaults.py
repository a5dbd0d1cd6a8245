"""Brings a vault on RBD up on this node, and takes it down. Every step can be repeated.

There are never two writers. A node maps an image only while the cluster, with quorum, places the vault on it.
It fences the last holder first, maps exclusively, and unmaps only what it has really unmounted.
"""

import json
import os
import pwd
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kbnode.keeper.root import backup_sets
from kbnode.rbd import placement
from kbnode.rbd.images import BUSY_SECONDS, Image, unmount
from kbnode.rbd.pool import CephPool, RbdError, on_node, run
from kbnode.rbd.settings import Settings
from kbnode.rbd.stay import Stay, device_at, turn

_UNITS = ("kb-rbd-up.service", "kb-rbd-down.service")


class Sizes(NamedTuple):
    notes: int
    state: int


def bring_up(fleet: str, workspace: str, volume: str) -> None:
    """Mount a vault, and serve it with the settings that it carries."""
    with turn(f"rbd.{workspace}"):
        _serve(*_arrive(fleet, workspace, volume))


def bring_up_again(workspace: str) -> None:
    """After a boot, serve a vault that the node held, or let go of it if it is placed elsewhere."""
    with turn(f"rbd.{workspace}"):
        if stay := Stay.of(workspace):
            if storage := storage_of(stay):
                _serve(stay, CephPool(storage))
            else:
                _leave(stay)


def storage_of(stay: Stay) -> str:
    """Return the storage of a vault that has been up on this node and still belongs here, or nothing."""
    backing = placement.backing_here(stay.fleet, stay.workspace, stay.volume)
    return placement.storage_in(backing) if stay.state_size else ""


def mount(fleet: str, workspace: str, volume: str, sizes: Sizes, *, may_create: bool) -> None:
    """Make, mount and grow a vault for the provisioner, which then writes all its settings."""
    with turn(f"rbd.{workspace}"):
        stay, pool = _arrive(fleet, workspace, volume)
        notes, state = Image.pair(fleet, volume)
        Settings(stay).save()
        if may_create and notes.name not in pool.images():
            state.delete(pool)
            state.make(pool, sizes.state)
            notes.make(pool, sizes.notes)
        _mount(stay, pool)
        notes.grow(sizes.notes)
        state.grow(sizes.state)
        _note_mounted(stay)


def take_down(workspace: str) -> None:
    """Let go of a vault for good. It needs neither quorum nor Ceph's consent."""
    with turn(f"rbd.{workspace}"):
        if stay := Stay.of(workspace):
            _leave(stay)


def put_away(workspace: str) -> None:
    """Let go of a vault until the next boot."""
    with turn(f"rbd.{workspace}"):
        if stay := Stay.of(workspace):
            _release(stay)


def copy(fleet: str, workspace: str, volume: str, storage: str, sizes: Sizes) -> None:
    """Copy a vault of the node's own disks to new images. Until its record changes, they are only a copy."""
    with turn(f"rbd.{workspace}"):
        stay, backing = Stay(workspace, fleet, volume), placement.backing_here(fleet, workspace, volume)
        if not backing or placement.storage_in(backing) or not device_at(stay.notes):
            raise RbdError(
                f"{volume} is not mounted from this node's own disks, as the vault of {workspace}.",
                "Run `kbfleet plan` to see where it is.",
            )
        pool, (notes, state) = CephPool(storage), Image.pair(fleet, volume)
        notes.delete(pool)
        state.delete(pool)
        run(on_node("/usr/local/bin/kb"), "keeper", "teardown", workspace, seconds=300)
        state.make(pool, sizes.state, partial(_copy_state, stay))
        notes.make(pool, sizes.notes, partial(_copy_folder, stay.notes))


def delete(fleet: str, storage: str, volume: str) -> None:
    placement.require_unused(fleet, storage, volume)
    pool = CephPool(storage)
    for image in Image.pair(fleet, volume):
        image.delete(pool)
    shutil.rmtree(_archive(volume), ignore_errors=True)


def _arrive(fleet: str, workspace: str, volume: str) -> tuple[Stay, CephPool]:
    pool = CephPool(placement.storage_here(fleet, workspace, volume))
    for other in Stay.all():
        is_same = (other.fleet, other.volume) == (fleet, volume)
        if is_same and other.workspace == workspace:
            Settings(other).expire_at_boot()
            return other, pool
        if is_same or other.workspace == workspace:
            raise RbdError(
                f"This node holds {other.volume} as {other.workspace}, for the fleet {other.fleet}.",
                "Finish that workspace's rename or removal with `kbfleet apply`, or choose another node.",
            )
    stay = Stay(workspace, fleet, volume)
    settings = Settings(stay)
    description = settings.files["keeper"]
    owner = json.loads(description.read_bytes())["fleet"] if description.exists() else fleet
    if owner != fleet or device_at(stay.notes) or any(stay.notes.glob("*")):
        raise RbdError(f"{stay.notes} is in use on this node.", "Choose another node, or another name.")
    run("systemctl", "enable", "--quiet", *_UNITS)
    run("systemctl", "start", _UNITS[1])
    stay.save()
    settings.expire_at_boot()
    return stay, pool


def _serve(stay: Stay, pool: CephPool) -> None:
    _mount(stay, pool)
    Settings(stay).restore()
    _note_mounted(stay)
    Settings(stay).start()


def _note_mounted(stay: Stay) -> None:
    stay.state_size = Image.pair(stay.fleet, stay.volume)[1].size()
    stay.save()
    Settings(stay).take_turns()
    Settings(stay).save()


def _mount(stay: Stay, pool: CephPool) -> None:
    notes, state = Image.pair(stay.fleet, stay.volume)
    if gone := {notes.name, state.name} - {*pool.images()}:
        raise RbdError(
            f"The image {min(gone)} is gone from the pool {pool.name}.",
            "Bring it back; or remove the workspace, create it again and run `kbfleet vault restore`.",
        )
    was_up = bool(device_at(stay.notes))
    try:
        for image in (state, notes):
            image.take(pool, partial(placement.storage_here, stay.fleet, stay.workspace, stay.volume))
        state.mount(stay.state)
        for name, place in stay.parts.items():
            _bind(stay, name, place)
        backup_sets.carry_record(stay.volume, stay.state / "backups")
        if not was_up:
            stay.notes.mkdir(parents=True, exist_ok=True)
            run("chattr", "+i", stay.notes)  # nothing, not even root, writes here while the vault is away
            notes.mount(stay.notes)
    except (RbdError, OSError):
        if not was_up:
            with suppress(RbdError, OSError):  # the first fault is the one to report
                _unmount(stay)
        raise


def _bind(stay: Stay, name: str, place: Path) -> None:
    """The services' sandboxes follow the node's mounts, so they see one that is made while they run."""
    if device_at(place):
        return
    if any(place.glob("*")):  # as after a copy to RBD. Hidden under the mount, it would outlive an erasure.
        _archive(stay.volume).mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.move(place, _archive(stay.volume) / f"{name}-{time.time_ns()}")
    (folder := stay.state / name).mkdir(mode=0o700, exist_ok=True)
    # The gateway's uid differs between nodes. An account that comes later gets its files from systemd.
    with suppress(KeyError):
        if name != "keeper" and folder.stat().st_uid != (account := pwd.getpwnam(f"kb-{name}")).pw_uid:
            run("chown", "--recursive", "--no-dereference", f"{account.pw_uid}:{account.pw_gid}", folder)
    place.mkdir(parents=True, exist_ok=True)
    run("mount", "--bind", folder, place)


def _leave(stay: Stay) -> None:
    settings = Settings(stay)
    settings.stop_timers()
    _release(stay)
    run(on_node("/usr/local/bin/kb"), "keeper", "teardown", stay.workspace, seconds=300)
    backup_sets.stop_carrying(stay.volume)
    settings.forget()
    stay.end()


def _release(stay: Stay) -> None:
    Settings(stay).withdraw()
    name = stay.workspace
    run("systemctl", "stop", f"kb-backup@{name}.service", f"kb-keeper@{name}.service", seconds=300)
    if device_at(stay.notes):
        _expire_nfs_clients(stay.notes)
    _unmount(stay)


def _unmount(stay: Stay) -> None:
    unmount(stay.notes)
    if stay.notes.exists():
        run("chattr", "-i", stay.notes)
    for place in (stay.notes, *stay.parts.values(), stay.state):
        unmount(place)
    for image in Image.pair(stay.fleet, stay.volume):
        image.unmap()


def _expire_nfs_clients(vault: Path) -> None:
    """The open files of a VM that never said goodbye keep the filesystem busy, for up to a day."""
    device = vault.stat().st_dev
    mark = f'superblock: "{os.major(device):02x}:{os.minor(device):02x}:'.encode()
    for client in on_node("/proc/fs/nfsd/clients").glob("*"):
        with suppress(OSError):  # it has just left
            if mark in (client / "states").read_bytes():
                (client / "ctl").write_text("expire\n")


def _copy_state(stay: Stay, image: Path) -> None:
    if (counts := stay.parts["gateway"]).exists():
        run("flock", "--timeout", BUSY_SECONDS, counts, "true")  # the gateway lets go once they are saved
    for name, place in stay.parts.items():
        if place.exists():
            _copy_folder(place, image / name)
    if (database := stay.parts["tasks"] / "tasks.db").exists():
        _copy_database(database, image / "tasks/tasks.db")


def _copy_database(source: Path, target: Path) -> None:
    """The task service may still have been noting something, so the file's plain copy may be torn."""
    target.with_name(f"{target.name}-journal").unlink(missing_ok=True)
    os.truncate(target, 0)
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def _copy_folder(source: Path, target: Path) -> None:
    run("cp", "--archive", f"{source}/.", target, seconds=None)


def _archive(volume: str) -> Path:
    return on_node(f"/var/lib/kbfleet/archive/{volume}")
