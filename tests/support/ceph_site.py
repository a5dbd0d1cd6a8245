"""Three simulated nodes that share a Ceph, with two workspaces on b and one on a."""

from contextlib import contextmanager

from kbfleet import changes
from tests.support.simulated_cluster import CEPH_NODES, CONSENTS, Cluster

WORKSPACES = """\
workspaces:
  atelier: {node: b, services: [anthropic], agents: {alice: {program: {command: cat}}}}
  labo: {node: b, agents: [carol]}
  fixe: {node: a}
"""
STORAGE = "{vms: ceph, vaults: 'rbd:ceph'}"


def prepare(folder):
    """The template is built on b, while it is the only node with workspaces."""
    with Cluster(folder, nodes=CEPH_NODES) as cluster:
        cluster.declare("workspaces: {}\n", storage=STORAGE, nodes="[b]")
        cluster.fleet().carry_out(changes.build_template(), allow=CONSENTS)
        cluster.declare(WORKSPACES, storage=STORAGE)
        cluster.apply()
        cluster.fleet().set_secret("anthropic", "not-a-real-key")
    return cluster


@contextmanager
def copy_of(prepared, folder):
    """What must hold after every write is checked after every write."""
    with Cluster(folder, nodes=CEPH_NODES) as cluster:
        cluster.copy_from(prepared)
        breaches = []

        def look():
            try:
                cluster.check_exports_are_guarded()
                writers = [
                    volume
                    for system in cluster.nodes.values()
                    if not system.ceph.is_fenced(system)
                    for volume in list(system.mounted.values())
                ]
                assert len(writers) == len(set(writers)), "two nodes can write to one vault"
            except AssertionError as error:
                breaches.append((cluster.writes[-1], error))

        cluster.after_write.append(look)
        yield cluster
        assert breaches == []


def identities(cluster):
    """What a move must keep of each agent."""
    vms = cluster.vms()
    return {
        key: (agent.vmid, agent.uid, agent.address, agent.host_key, vms[agent.vmid].config["scsi0"])
        for key, agent in cluster.fleet().state().agents().items()
    }


def hosts(cluster):
    """Where each workspace is, once the state, the mounts and the VMs agree, and nothing is left to do."""
    cluster.api_server.wait_for_tasks()
    assert cluster.plan() == {}
    state = cluster.fleet().state()
    for name, record in state.workspaces.items():
        assert (name in cluster.nodes[record.node].keepers, record.leaving, record.leftover) == (
            True,
            "",
            None,
        )
        assert all(cluster.vms()[agent.vmid].node == record.node for agent in record.agents.values())
    return {name: record.node for name, record in state.workspaces.items()}
