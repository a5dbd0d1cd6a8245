"""Each command that moves a workspace is stopped after a write, and finished by running it again.

These are a few writes of each. test_interruptions.py tries them all.
"""

from contextlib import suppress

import pytest

from kbfleet.errors import KbfleetError
from tests.support.ceph_site import copy_of, hosts, identities


def move(site):
    return lambda: site.fleet().move_workspace("atelier", "c"), {"atelier": "c", "labo": "b"}


def drain(site):
    return lambda: site.fleet().drain_node("b"), {"atelier": "a", "labo": "c"}


def recover(site):
    site.power_off("b")
    return lambda: site.fleet().recover_node("b", allow=["fence"]), {"atelier": "a", "labo": "c"}


def rejoin(site):
    command, expected = recover(site)
    command()
    site.power_on("b")
    return lambda: site.fleet().rejoin_node("b"), expected


def convert(site):
    site.fleet().create_workspace("local", agents=["dan"], node="b", backing="loop")
    site.set("workspaces.local.backing", "rbd:ceph")
    return site.apply, {"atelier": "b", "labo": "b", "local": "b"}


def kill(site, count):
    site.kill_after(count)
    return site.revive


def lose_quorum(site, count):
    """The command itself lives on, and must stop by itself."""
    last, faults = len(site.writes) + count, site.api_server.faults
    site.after_write.append(lambda: len(site.writes) == last and faults.lose_quorum())

    def regain():
        site.after_write.pop()
        faults.regain_quorum()
        return len(site.writes) >= last

    return regain


def is_finished_after(prepared, folder, begin, stop, count):
    """Returns False once the command has fewer writes."""
    with copy_of(prepared, folder) as site:
        command, expected = begin(site)
        before, mend = identities(site), stop(site, count)
        with suppress(KbfleetError, RuntimeError):
            command()
        was_stopped = mend()
        command()
        where, system = f"stopped after write {count}", site.nodes["a"]
        assert (hosts(site), identities(site)) == (expected | {"fixe": "a"}, before), where
        assert (bool(system.ceph.fenced), site.nodes["b"].volumes) == (begin is recover, {}), where
        assert site.names().count("studio-template") == 1, where
        return was_stopped


SAMPLE = [
    *((move, kill, count) for count in (1, 12)),
    *((drain, kill, count) for count in (2, 20)),
    *((recover, kill, count) for count in (3, 16)),
    (rejoin, kill, 2),
    (convert, kill, 9),
    (drain, lose_quorum, 14),
    (recover, lose_quorum, 10),
]


@pytest.mark.parametrize(("begin", "stop", "count"), SAMPLE)
def test_stopped_after_one_write(on_ceph, tmp_path, begin, stop, count):
    assert is_finished_after(on_ceph, tmp_path, begin, stop, count)
