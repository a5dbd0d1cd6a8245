"""The switches that the provisioner's tests have over a simulated cluster."""

import pytest

from kbfleet.errors import SshError
from tests.support.simulated_cluster import CEPH_NODES, Cluster


def test_a_guest_is_reached_only_through_the_live_node_that_runs_it(tmp_path):
    with Cluster(tmp_path, nodes=CEPH_NODES) as cluster:
        cluster.declare("workspaces:\n  labo:\n    node: b\n    agents: [carol]\n")
        cluster.apply()
        carol = cluster.vm("labo-carol")
        assert carol.config["scsi0"].startswith("ceph:")

        def greet(through):
            machines = cluster.machines(cluster.fleet().config, None)
            return machines.guest(through, "carol", cluster.address("labo-carol"), "").greet()

        host_key = greet("b")
        cluster.power_off("b")
        assert [cluster.has_quorum(node) for node in "abc"] == [True, False, True]
        conf = f"/etc/pve/nodes/{{}}/qemu-server/{carol.vmid}.conf"
        cluster.etc_pve("c").rename(conf.format("b"), conf.format("c"))
        cluster.as_admin("POST", "labo-carol", "/status/start")
        cluster.power_on("b")
        assert greet("c") == host_key
        with pytest.raises(SshError):
            greet("b")
        cluster.cut_off("c")
        with pytest.raises(SshError):
            greet("c")
        cluster.reconnect("c")
        assert greet("c") == host_key
