"""scripts/test --cluster: two lab nodes and a real Ceph. A workspace is recovered, then drained."""

import sys

from kbfleet import Fleet
from kbfleet.config.edit import merge
from kbfleet.demo import lab
from kblab.vms import addresses
from tests.runners.lab import require_fresh_start, succeeds

WORKSPACE = "atelier"
# The lab's API is the first node's, and would die with it.
SURVIVOR, DOOMED = (node.name for node in addresses.NODES)


def build_on_the_second_node(info):
    """The file names that node for the first apply only, so that it does not hold the workspace there."""
    file = lab.default_fleet_file(info)
    service = {"anthropic": {"url": info.model_url, "ca_file": info.model_ca_file}}
    text = merge(file.read_text(), ("services",), service)
    text = merge(text, ("workspaces", WORKSPACE), {"services": ["anthropic"]})
    file.write_text(merge(text, ("workspaces", WORKSPACE), {"node": DOOMED}))
    apply = ("kbfleet", "apply", "--yes", "--allow", "firewall,sdn", "--timings", "--file", file)
    if not succeeds(*apply):
        return False
    file.write_text(text)
    with Fleet.open(file) as fleet:
        fleet.set_secret("anthropic", lab.new_model_key())
    return succeeds(*apply)


def main():
    require_fresh_start()
    passed = False
    try:
        if succeeds("kbfleet", "lab", "up", "--cluster"):
            info = lab.status().info
            pytest = ("pytest", "-vs", "--timeout=3600", "--durations=5", *sys.argv[1:], "tests/cluster")
            passed = build_on_the_second_node(info) and succeeds(
                *pytest, KBFLEET_FILE=str(lab.default_fleet_file(info))
            )
    finally:
        lab.stop(keep_logs=not passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
