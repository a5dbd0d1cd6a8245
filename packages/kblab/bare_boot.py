"""Times the trimmed guest image from power-on to an SSH login: the floor under any provisioning time."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kblab import lifecycle
from kblab.backend import Boot, Nic
from kblab.errors import LabError
from kblab.state import cache_folder
from kblab.vms import addresses
from kblab.vms.backend import QemuBackend
from kblab.vms.commands import last_lines, new_ssh_key
from kblab.vms.images import Images

ADDRESS = "192.168.77.100"
NIC = Nic("net0", "52:54:00:77:01:00", addresses.BRIDGE, firewall=False, link_down=False)
VMID = 100
TIMEOUT = 1200


def seconds_to_ssh() -> float:
    """Boot one VM of 1 core and 1 GiB. Needs root, but no running lab."""
    # A process of its own takes the VM and its network with it when it ends.
    result = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise LabError(f"The bare boot failed: {result.stderr.strip()}")
    return float(result.stdout)


def cloud_init_files(public_key: str) -> dict[str, str]:
    user = {
        "hostname": "bare",
        "manage_etc_hosts": True,
        "disable_root": False,
        "ssh_authorized_keys": [public_key],
    }
    subnet = {"type": "static", "address": f"{ADDRESS}/24", "gateway": addresses.ROUTER}
    card = {"type": "physical", "name": "eth0", "mac_address": NIC.mac, "subnets": [subnet]}
    resolver = {"type": "nameserver", "address": [addresses.NAMESERVER]}
    return {
        "meta-data": "instance-id: bare\n",
        "user-data": f"#cloud-config\n{json.dumps(user)}\n",
        "network-config": json.dumps({"version": 1, "config": [card, resolver]}),
    }


def _measure(folder: Path, images: Images) -> float:
    backend = QemuBackend(folder, folder, images)
    backend.download(addresses.IMAGE_URL, "image", "sha256")
    backend.import_disk(VMID, "image")
    files = cloud_init_files(new_ssh_key(folder / "key"))
    login = [
        *("ssh", "-F", "/dev/null", "-i", str(folder / "key"), "-p", str(backend.world.forward_ssh(ADDRESS))),
        *("-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=accept-new"),
        *("-o", f"UserKnownHostsFile={folder / 'known_hosts'}", "root@127.0.0.1", "true"),
    ]
    boot = Boot(
        VMID, "bare", 1, memory_mib=1024, agent=False, nics=[NIC], cloud_init=files, node=addresses.NODE_NAME
    )
    started = time.monotonic()
    backend.start(boot)
    try:
        while subprocess.run(login, capture_output=True, check=False).returncode != 0:
            if time.monotonic() - started > TIMEOUT or not backend.is_running(VMID):
                raise LabError(
                    f"No SSH login. The console ends with:\n{last_lines(folder / f'vm-{VMID}.log')}"
                )
            time.sleep(0.25)
        return time.monotonic() - started
    finally:
        backend.stop(VMID)


def main() -> None:
    try:
        images = lifecycle.prepare(say=lambda line: print(line, file=sys.stderr))
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            print(f"{_measure(Path(folder), images):.1f}")
    except LabError as error:
        sys.exit(f"{error.message} {error.hint}")


if __name__ == "__main__":
    main()
