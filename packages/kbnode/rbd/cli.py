"""The commands of `kb rbd`. Each imports only what it needs."""

import argparse
import json
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from kbnode.rbd import placement
from kbnode.rbd.images import Image
from kbnode.rbd.pool import Address, CephPool, RbdError, health, ip_of, is_enabled, rbd_storages, run
from kbnode.rbd.settings import Settings
from kbnode.rbd.stay import Stay, turn
from kbvault.command import DONE, FAILED

BOOT_SECONDS = 300  # for which the node's guests wait for Ceph
_AT_ONCE = 8


def main(options: argparse.Namespace) -> int:
    os.umask(0o022)
    return DONE if _attempt(partial(_dispatch, options)) else FAILED


def _attempt(work: Callable[[], None]) -> bool:
    try:
        work()
    except (RbdError, OSError, sqlite3.Error) as error:
        print(f"{error} {getattr(error, 'hint', '')}".strip(), file=sys.stderr)
        return False
    return True


def _dispatch(options: argparse.Namespace) -> None:
    match options.command:
        case "save":
            with turn(f"rbd.{options.workspace}"):
                if stay := Stay.of(options.workspace):
                    Settings(stay).save()
        case "holders":
            pool, images = CephPool(options.storage), Image.pair(options.fleet, options.volume)
            names = {image.name for image in images} & {*pool.images()}
            print(*{ip_of(holder) for name in names for holder in pool.holders(name)})
        case "fence":
            _refuse_own(options.address)
            for pool in _all_pools():
                pool.fence(options.address)
        case "unfence":
            for pool in _all_pools():
                pool.unfence(options.address)
        case _:
            _change_vaults(options)


def _change_vaults(options: argparse.Namespace) -> None:
    from kbnode.rbd import vaults

    match options.command:
        case "up":
            vaults.bring_up(options.fleet, options.workspace, options.volume)
        case "mount":
            sizes = vaults.Sizes(options.size, options.state_size)
            vaults.mount(options.fleet, options.workspace, options.volume, sizes, may_create=options.create)
        case "down":
            vaults.take_down(options.workspace)
        case "copy":
            sizes = vaults.Sizes(options.size, options.state_size)
            vaults.copy(options.fleet, options.workspace, options.volume, options.storage, sizes)
        case "delete":
            vaults.delete(options.fleet, options.storage, options.volume)
        case "shut-down":
            _for_each(vaults.put_away, Stay.all())
        case "boot":
            _boot()


def _boot() -> None:
    from kbnode.rbd import vaults

    while Stay.all() and not placement.has_quorum():  # for as long as Proxmox's own start of guests waits
        time.sleep(1)
    storages = {}
    for stay in Stay.all():
        with suppress(RbdError):  # it is reported below
            storages[stay.workspace] = vaults.storage_of(stay)
    deadline = time.monotonic() + BOOT_SECONDS
    problems = {storage: _await_pool(storage, deadline) for storage in set(storages.values()) - {""}}

    def bring_up(workspace: str) -> None:
        if problem := problems.get(storages.get(workspace, "")):
            raise RbdError(f"{workspace} stays down. {problem}")
        vaults.bring_up_again(workspace)

    _for_each(bring_up, Stay.all())


def _await_pool(storage: str, deadline: float) -> str:
    """Return what is still wrong with it, if anything."""
    while (problem := health(storage, 60).get("problem", "")) and time.monotonic() < deadline:
        time.sleep(3)
    return str(problem)


def _for_each(work: Callable[[str], None], stays: Collection[Stay]) -> None:
    """One vault's fault does not hold up the others."""
    names = [stay.workspace for stay in stays]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        outcomes = threads.map(lambda name: _attempt(partial(work, name)), names)
    if failed := [name for name, succeeded in zip(names, outcomes, strict=True) if not succeeded]:
        raise RbdError(f"That failed for {', '.join(failed)}.")


def _all_pools() -> list[CephPool]:
    """The VMs' disks may lie on another Ceph than the vaults."""
    placement.require_quorum()
    by_ceph = {one.get("monhost"): name for name, one in rbd_storages().items() if is_enabled(one)}
    if not by_ceph:
        raise RbdError("Proxmox has no storage of type rbd on this node.", "See `pvesm status` there.")
    return [CephPool(name) for name in by_ceph.values()]


def _refuse_own(address: Address) -> None:
    interfaces = json.loads(run("ip", "-json", "address"))
    if address in {ip_address(one["local"]) for interface in interfaces for one in interface["addr_info"]}:
        raise RbdError(f"{address} is an address of this very node.", "Name the dead node.")
