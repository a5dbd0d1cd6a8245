"""`kbfleet init --ssh` against the lab's node."""

import os
import subprocess
import sys

from kbfleet import Fleet


def test_two_commands_lead_from_nothing_to_a_plan(fleet, tmp_path):
    """The lab serves the API on a port of its own, and has no list of Debian's images."""
    config, file = fleet.config, tmp_path / "fleet.yml"
    node = config.nodes["pve"]
    environment = os.environ | {
        "HOME": str(tmp_path),
        "KBFLEET_FILE": str(file),
        "KBFLEET_SSH_KEY": str(config.ssh.key_file),
    }

    def kbfleet(*arguments):
        command = [sys.executable, "-m", "kbfleet", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    made = kbfleet(
        *("init", "--name", "second", "--ssh", f"{node.address}:{node.port}", "--host-key", node.host_key),
        *("--url", config.proxmox.url, "--image-url", config.image.url, "--checksum", config.image.checksum),
        *("--create-token", "--yes"),
    )
    assert made.returncode == 0, made.stderr
    plan = kbfleet("plan")
    assert (plan.returncode in (0, 2), "vm main/planner" in plan.stdout) == (True, True), plan
    second = Fleet(file).config
    assert second.proxmox.fingerprint == config.proxmox.fingerprint
    assert not second.network.subnet.overlaps(config.network.subnet)
