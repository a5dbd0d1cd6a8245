"""The Ceph pool behind a Proxmox storage: its images, who holds them, and the fences.

It uses only the standard library, since the provisioner also sends it to nodes that have no `kb` yet. Run by
itself with a storage's name and the seconds to wait, it prints the pool's health and changes nothing.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

# When an entry of the blocklist expires, its client writes again as if it still had the lock.
FENCE_SECONDS = 5 * 365 * 86400
WATCH_SECONDS = 45  # Ceph gives up a silent client's watch after 30
_SEE_CEPH = "See `ceph -s` on a node."
Address = IPv4Address | IPv6Address


class RbdError(Exception):
    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


def on_node(path: str) -> Path:
    return Path(os.environ.get("KBFLEET_ROOT", "") + path)


def run(*command: object, seconds: float | None = 120, accept: Collection[int] = (0,)) -> str:
    argv = list(map(str, command))
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds)
    except FileNotFoundError:
        raise RbdError(f"The node has no `{argv[0]}`.", "Install Debian's package of it.") from None
    except subprocess.TimeoutExpired:
        raise RbdError(f"`{shlex.join(argv)}` got no answer in {seconds:.0f} s.", _SEE_CEPH) from None
    if done.returncode not in accept:
        raise RbdError(f"`{shlex.join(argv)}` failed: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout


def rbd_storages() -> dict[str, dict[str, str]]:
    """Return the settings of each of Proxmox's storages of type rbd."""
    file = on_node("/etc/pve/storage.cfg")
    text = file.read_text(errors="replace") if file.exists() else ""
    return {
        name: dict(re.findall(r"^[ \t]+([\w-]+)[ \t]*(.*?)\s*$", lines, re.M))
        for name, lines in re.findall(r"^rbd:[ \t]*(\S+)[ \t\r]*\n((?:[ \t#].*\n?)*)", text, re.M)
    }


def is_enabled(settings: dict[str, str]) -> bool:
    """Check whether Proxmox uses a storage on this node."""
    node = json.loads(on_node("/etc/pve/.members").read_bytes())["nodename"]
    return settings.get("disable", "0") == "0" and node in re.split(r"[,; ]+", settings.get("nodes", node))


def ip_of(client: str) -> Address:
    """Return the IP address in a client's address, which is IP:PORT/NONCE."""
    return ip_address(client.rpartition(":")[0].strip("[]"))


class CephPool:
    """It connects as Proxmox does, with the storage's monitors, user and keyring."""

    def __init__(self, storage: str) -> None:
        if (settings := rbd_storages().get(storage)) is None:
            known = ", ".join(sorted(rbd_storages())) or "none"
            raise RbdError(f"Proxmox has no storage {storage} of type rbd.", f"It has these: {known}.")
        if not is_enabled(settings):
            raise RbdError(f"The storage {storage} is disabled on this node.", "Enable it with `pvesm set`.")
        if not (keyring := on_node(f"/etc/pve/priv/ceph/{storage}.keyring")).exists():
            raise RbdError(f"{keyring} is missing.", f"Run `pvesm set {storage} --keyring FILE`.")
        self.name, self._settings = settings.get("pool", "rbd"), settings
        self._user = ("--id", settings.get("username", "admin"), "--keyring", str(keyring))
        if "monhost" not in settings:
            self._cluster: tuple[str, ...] = ("--conf", str(on_node("/etc/pve/ceph.conf")))
        else:
            monitors = [
                f"[{one}]" if _is_ipv6(one) else one for one in re.split(r"[,; ]+", settings["monhost"])
            ]
            own = keyring.with_suffix(".conf")
            self._cluster = ("--conf", str(own) if own.exists() else os.devnull, "-m", ",".join(monitors))

    def images(self, seconds: float = 120) -> list[str]:
        return list(json.loads(self._rbd("ls", self._place(), "--format", "json", seconds=seconds)))

    def create(self, image: str, size: int) -> None:
        # The lock is what `--exclusive` maps with. The object map spares `rbd rm` what was never written.
        options = ["--size", f"{size >> 20}M", "--image-feature", "layering,exclusive-lock,object-map"]
        options += ["--data-pool", self._settings["data-pool"]] if "data-pool" in self._settings else []
        self._rbd("create", self._place(image), *options)

    def rename(self, image: str, name: str) -> None:
        self._rbd("rename", self._place(image), self._place(name))

    def remove(self, image: str) -> None:
        self.evict(image)
        self._rbd("rm", "--no-progress", self._place(image), seconds=840)

    def map(self, image: str) -> str:
        """Map an image that has no holder, and return its device."""
        # Without `noshare` the node's images share one client, and to fence one is to fence all.
        options = ("--exclusive", "--options", "noshare,lock_timeout=60")
        return self._rbd("device", "map", self._place(image), *options).strip()

    def holders(self, image: str) -> list[str]:
        """List the addresses of the clients that hold an image's lock."""
        return [lock["address"] for lock in self._locks(image)]

    def evict(self, image: str, confirm: Callable[[], object] = lambda: None) -> None:
        """Free an image for good from a holder that is dead, frozen or cut off. Refuse one that answers.

        Left to itself, the next client would take the lock and blocklist the holder for one hour only.
        `confirm` may raise, once the wait is over.
        """
        deadline = time.monotonic() + WATCH_SECONDS
        while locks := self._locks(image):
            status = json.loads(self._rbd("status", self._place(image), "--format", "json"))
            if alive := {one["address"] for one in status["watchers"]} & {one["address"] for one in locks}:
                if time.monotonic() > deadline:
                    raise RbdError(
                        f"{self._place(image)} is in use at {ip_of(min(alive))}, which is alive.",
                        "Take the workspace off that node first, or power the node off.",
                    )
                time.sleep(1)
                continue
            confirm()
            for lock in locks:
                self._blocklist(lock["address"])
                keep_entry = "--rbd_blocklist_on_break_lock=false"
                self._rbd("lock", "rm", self._place(image), lock["id"], lock["locker"], keep_entry)

    def fence(self, address: Address) -> None:
        self._blocklist(_range_of(address), "range")

    def unfence(self, address: Address) -> None:
        """The entries of single holders stay: no later client has such an address."""
        self._ceph("osd", "blocklist", "range", "rm", _range_of(address))

    def health(self, seconds: float) -> dict[str, Any]:
        def ask(*command: str) -> Any:
            return json.loads(self._ceph(*command, "--format", "json", seconds=seconds))

        with ThreadPoolExecutor() as threads:
            listing, usage = threads.submit(ask, "osd", "pool", "ls", "detail"), threads.submit(ask, "df")
            reading = threads.submit(self.images, seconds)
        if listing.exception():
            raise RbdError(
                f"Ceph does not answer, or refuses the keyring or a fenced node: {listing.exception()}",
                _SEE_CEPH,
            )
        pools = {pool["pool_name"]: pool for pool in listing.result()}
        data = self._settings.get("data-pool", self.name)
        if missing := {self.name, data} - pools.keys():
            raise RbdError(
                f"Ceph has no pool {min(missing)}.", "Check the storage against `pveceph pool ls`."
            )
        if any("full" in pools[name]["flags_names"].split(",") for name in (self.name, data)):
            raise RbdError(f"The pool {self.name} is full, so its vaults are stalled.", "See `ceph df`.")
        if reading.exception():
            raise RbdError(f"The pool {self.name} is stalled or closed: {reading.exception()}", _SEE_CEPH)
        free = {pool["name"]: pool["stats"]["max_avail"] for pool in usage.result()["pools"]}
        return {
            "size": pools[data]["size"],
            "min_size": pools[data]["min_size"],
            "free": free.get(data) or None,
        }

    def _blocklist(self, address: str, *kind: str) -> None:
        """Ceph keeps the expiry of an entry that it has already, so a short one is replaced."""
        self._ceph("osd", "blocklist", *kind, "add", address, FENCE_SECONDS)
        if self._is_listed_for_years(address):
            return
        self._ceph("osd", "blocklist", *kind, "rm", address)
        self._ceph("osd", "blocklist", *kind, "add", address, FENCE_SECONDS)
        if not self._is_listed_for_years(address):
            raise RbdError(f"Ceph did not keep {address} in its blocklist.", "See `ceph osd blocklist ls`.")

    def _is_listed_for_years(self, address: str) -> bool:
        """The JSON of this listing is not valid in every release."""
        listing = self._ceph("osd", "blocklist", "ls")
        years = re.findall(rf"^(?:cidr:)?{re.escape(address)} (\d{{4}})-", listing, re.M)
        return any(int(year) > time.gmtime().tm_year + 1 for year in years)

    def _locks(self, image: str) -> list[dict[str, str]]:
        return list(json.loads(self._rbd("lock", "ls", self._place(image), "--format", "json")))

    def _place(self, *image: str) -> str:
        return "/".join([self.name, *filter(None, [self._settings.get("namespace")]), *image])

    def _rbd(self, *arguments: object, seconds: float = 120) -> str:
        return run("rbd", *arguments, *self._cluster, *self._user, seconds=seconds)

    def _ceph(self, *arguments: object, seconds: float = 120) -> str:
        return run("ceph", *self._cluster, *self._user, *arguments, seconds=seconds)


def _is_ipv6(host: str) -> bool:
    return host.count(":") > 1 and not host.startswith("[")


def _range_of(address: Address) -> str:
    """Write the range of one IP address as Ceph prints it."""
    return f"{address}:0/32" if address.version == 4 else f"[{address}]:0/128"


def health(storage: str, seconds: float) -> dict[str, Any]:
    try:
        return CephPool(storage).health(seconds)
    except RbdError as error:
        return {"problem": str(error), "hint": error.hint}


if __name__ == "__main__":
    print(json.dumps(health(sys.argv[1], float(sys.argv[2]))))
