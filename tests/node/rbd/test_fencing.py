"""Never two writers, on a real Ceph in network namespaces. It needs root, and Debian's packages.

Ceph's own blocklisting lasts an hour. Here it lasts seconds, so that a holder can come back after it.
"""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ipaddress import ip_address
from itertools import count
from pathlib import Path

import pytest

from kblab import ceph
from kblab.state import cache_folder
from kblab.vms.namespace import Namespace
from kbnode.rbd import pool
from kbnode.rbd.images import IMAGE_BYTES
from tests.support.keeper import wait_until

pytestmark = pytest.mark.slow
SHORT_TIMES = "mon_osd_blocklist_default_expire = 5\nosd_client_watch_timeout = 10\n"
BLOCKLISTED = "error 108"


class Site:
    """Ceph, the node that takes over, and a cable to each holder."""

    def __init__(self, folder, stack, monkeypatch):
        self.programs, self.root, self.stack = ceph.provide(cache_folder(), print), folder / "node", stack
        self.lan, self.hosts = self.namespace(), count(10)
        # Left to itself, a bridge changes its MAC address as cables come.
        self.lan.ip(
            "link add name lan address 02:00:00:00:00:01 up type bridge", "address add 192.0.2.1/24 dev lan"
        )
        self.ceph = stack.enter_context(
            ceph.Ceph(self.programs, folder / "ceph", self.lan, "192.0.2.1", SHORT_TIMES)
        )
        for path, text in (self.ceph.node_files("ceph") | {"/etc/pve/.members": '{"nodename": "b"}'}).items():
            (file := Path(f"{self.root}{path}")).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        monkeypatch.setenv("KBFLEET_ROOT", str(self.root))
        monkeypatch.setenv("PATH", f"{self.programs}:{os.environ['PATH']}")
        self.pool = pool.CephPool("ceph")

    def namespace(self):
        self.stack.callback((made := Namespace()).close)
        return made

    def blocklist(self):
        return self.ceph.run("ceph", "osd", "blocklist", "ls")

    def await_absence(self, text, *command):
        wait_until(lambda: time.sleep(3) or text not in self.ceph.run(*command), 180)

    def side_by_side(self, work, cases):
        """The threads start inside the namespace, and so do their commands."""
        with ThreadPoolExecutor(len(cases)) as threads:
            return list(self.lan.call(lambda: threads.map(work, cases)))


class Holder:
    def __init__(self, site, image):
        self.site, host, namespace = site, next(site.hosts), site.namespace()
        self.address, self.cable = f"192.0.2.{host}", f"cable{host}"
        site.lan.ip(
            f"link add name {self.cable} up type veth peer name eth0 netns {namespace.thread_id}",
            f"link set {self.cable} master lan",
        )
        namespace.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")
        script = [
            site.programs / "python",
            Path(__file__).with_name("holder.py"),
            site.root,
            ceph.POOL,
            image,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = namespace.call(
            lambda: subprocess.Popen(["setpriv", "--pdeathsig=KILL", *script], **pipes)
        )
        site.stack.enter_context(self.process)
        site.stack.callback(self.process.kill)
        assert self.answer() == "holding"

    def send(self, line):
        print(line, file=self.process.stdin)

    def answer(self):
        return self.process.stdout.readline().strip()

    def ask(self, line):
        self.send(line)
        return self.answer()

    def set_away(self, how, is_away):
        if how == "frozen":
            self.process.send_signal(signal.SIGSTOP if is_away else signal.SIGCONT)
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED if is_away else os.WCONTINUED)
        else:
            self.site.lan.ip(f"link set {self.cable} {'down' if is_away else 'up'}")


@pytest.fixture
def site(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Site(tmp_path, stack, monkeypatch)


def comes_back(site, how, fencing):
    """Return the fate of a write that the old holder began while away, of a later one, and of the image."""
    image = f"{how}-{fencing}".replace(" ", "-")
    site.pool.create(image, IMAGE_BYTES)
    old = Holder(site, image)
    assert old.ask("acknowledged") == "wrote"
    (client,) = site.pool.holders(image)
    old.set_away(how, True)
    old.send("stale")
    if fencing == "kbfleet after a short entry":
        site.ceph.run("ceph", "osd", "blocklist", "add", client, "25")
    if fencing == "kbfleet after a lifted fence":
        site.pool.fence(ip_address(old.address))
    if fencing != "Ceph alone":
        site.pool.evict(image)
    else:
        site.await_absence(client, "rbd", "status", f"{ceph.POOL}/{image}")
    new = Holder(site, image)
    assert (new.ask("read"), new.ask("current")) == ("acknowledged", "wrote"), image
    site.pool.unfence(ip_address(old.address))

    # An entry that is made now outlasts any that Ceph has made by itself, and the short one above.
    marker = f"{old.address}:0/1"
    site.ceph.run("ceph", "osd", "blocklist", "add", marker, "25" if "short" in fencing else "5")
    site.await_absence(f"{marker} ", "ceph", "osd", "blocklist", "ls")
    old.set_away(how, False)
    return old.answer(), old.ask("stale"), new.ask("read")


def stays_alive(site):
    site.pool.create("alive.new", IMAGE_BYTES)
    site.pool.rename("alive.new", "alive")
    holder = Holder(site, "alive")
    with pytest.raises(pool.RbdError, match=f"in use at {holder.address}, which is alive"):
        site.pool.remove("alive")
    assert holder.ask("still") == "wrote"
    site.pool.fence(ip_address(holder.address))
    wait_until(lambda: holder.ask("fenced") == BLOCKLISTED)
    site.pool.remove("alive")
    assert "alive" not in site.pool.images()


def test_a_holder_that_comes_back_never_writes_again_and_would_without_kbfleet(site, monkeypatch):
    fenced, overwritten = (BLOCKLISTED, BLOCKLISTED, "current"), ("wrote", "wrote", "stale")
    expected = {
        ("frozen", "kbfleet"): fenced,
        ("cut off", "kbfleet"): fenced,
        ("frozen", "kbfleet after a short entry"): fenced,
        ("cut off", "kbfleet after a lifted fence"): fenced,
        ("frozen", "Ceph alone"): overwritten,
        ("cut off", "Ceph alone"): overwritten,
    }
    outcomes = site.side_by_side(lambda case: comes_back(site, *case), expected)
    assert dict(zip(expected, outcomes, strict=True)) == expected
    # What is left lasts for years, so no longer wait would end otherwise.
    years = [int(line.split()[1][:4]) for line in site.blocklist().splitlines() if line.strip()]
    assert len(years) == 4 and min(years) >= time.gmtime().tm_year + 4

    monkeypatch.setattr(pool, "WATCH_SECONDS", 2)
    site.side_by_side(stays_alive, [site])


def test_the_health_of_a_pool_that_works_stalls_or_is_gone(site):
    def health(seconds=120):
        return site.lan.call(lambda: pool.health("ceph", seconds))

    storages = site.root / "etc/pve/storage.cfg"
    storages.write_text("rbd: ceph\n\tpool other\n\tmonhost 192.0.2.1\n\tusername admin\n")
    assert health()["problem"] == "Ceph has no pool other."
    storages.write_text(storages.read_text().replace("other", ceph.POOL))
    assert health() == {"size": 1, "min_size": 1, "free": None}
    site.ceph.daemons["ceph-osd"].send_signal(signal.SIGSTOP)
    assert "is stalled" in health(30)["problem"]
    site.ceph.daemons["ceph-mon"].send_signal(signal.SIGSTOP)
    assert "Ceph does not answer" in health(1)["problem"]
