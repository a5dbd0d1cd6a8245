"""Apply is killed after each of its writes in turn, and the next apply converges.

The quick suite tries every fourth write. KBFLEET_EVERY_WRITE=1, which `scripts/test --lab` sets, tries all.
"""

import itertools
import os
from contextlib import suppress
from functools import partial

import pytest

from kbfleet.errors import KbfleetError
from tests.provisioner import test_node_interruptions as moves
from tests.support.simulated_cluster import CONSENTS, Cluster

ONE_AGENT = "workspaces:\n  atelier: {agents: [alice]}\n"
ALLOWED = (*CONSENTS, "destroy")
SHARES = 4  # so that the cores can share the work


def build(cluster):
    cluster.declare(ONE_AGENT)
    return ["atelier-alice", "studio-template"]


def rename_and_replace(cluster):
    cluster.declare("workspaces:\n  atelier: {agents: [alice, bob]}\n")
    cluster.apply()
    cluster.declare("workspaces:\n  studio: {renamed_from: atelier, agents: [alice, dan]}\n")
    return ["studio-alice", "studio-dan", "studio-template"]


SAMPLE = [(build, "9", 0), (rename_and_replace, "9", 1)]
EVERY_WRITE = [
    (prepare, version, share)
    for prepare, version in ((build, "8"), (build, "9"), (rename_and_replace, "9"))
    for share in range(SHARES)
]


@pytest.mark.parametrize(
    ("prepare", "version", "share"), EVERY_WRITE if os.environ.get("KBFLEET_EVERY_WRITE") else SAMPLE
)
@pytest.mark.slow
def test_apply_killed_after_each_write(tmp_path, tmp_path_factory, version, prepare, share):
    with Cluster(tmp_path_factory.mktemp("prepared"), version) as prepared:
        expected = prepare(prepared)
    for count in itertools.count(1 + share, SHARES):
        with Cluster(tmp_path, version) as cluster:
            cluster.copy_from(prepared)
            unguarded = []

            def look(cluster=cluster, unguarded=unguarded):
                try:
                    cluster.check_exports_are_guarded()
                except AssertionError as error:
                    unguarded.append(error)

            cluster.after_write.append(look)
            cluster.kill_after(count)
            with suppress(KbfleetError, RuntimeError):
                cluster.apply(allow=ALLOWED)
            if not cluster.revive():
                assert count > 20, "apply writes less than it must"
                return
            cluster.apply(allow=ALLOWED)
            cluster.api_server.wait_for_tasks()
            system, where = cluster.nodes["pve"], f"killed after write {count}"
            assert cluster.names() == expected, where
            assert cluster.plan() == {}, where
            assert [len(clients) for clients in system.exported.values()] == [len(expected) - 1], where
            assert (len(system.volumes), list(system.histories.values())) == (1, ["atelier"]), where
            assert unguarded == [], where


@pytest.mark.parametrize("stop", [moves.kill, moves.lose_quorum])
@pytest.mark.parametrize("begin", [moves.move, moves.drain, moves.recover, moves.rejoin, moves.convert])
@pytest.mark.slow
def test_a_move_of_any_kind_stopped_after_each_write(on_ceph, tmp_path, begin, stop):
    """A lost quorum is slower, since the command goes on until each of its steps has failed."""
    every = 1 if os.environ.get("KBFLEET_EVERY_WRITE") and stop is moves.kill else 7
    stopped = partial(moves.is_finished_after, on_ceph, tmp_path, begin, stop)
    assert list(itertools.takewhile(stopped, itertools.count(1, every)))
