"""The lab's address plan. None of it exists outside the lab's network namespaces."""

from dataclasses import dataclass

NODE_NAME = "pve"
DOMAIN = "lab.test"

# The private network that the node is plugged into.
BRIDGE = "vmbr0"
LAN = "192.168.77.0/24"
ROUTER = "192.168.77.1"
OPERATOR = "192.168.77.2"
NODE = "192.168.77.10"
LAN_HOST = "192.168.77.20"
CEPH = "192.168.77.30"


@dataclass(frozen=True)
class NodeIdentity:
    name: str
    address: str
    label: str  # names its image, its disks and its console
    # A bridge takes the lowest MAC of its ports. The cards, which a real vnet lacks, must not decide it.
    card_prefix: str


NODES = (
    NodeIdentity(NODE_NAME, NODE, "node", "fe:ff:ff:77:00"),
    NodeIdentity("pve2", "192.168.77.11", "node2", "fe:ff:ff:77:01"),
)

# The "internet", on a range reserved for documentation.
WEB = "198.51.100.10"
NAMESERVER = "198.51.100.53"

IMAGE_URL = f"http://cloud.{DOMAIN}/debian-13-genericcloud-amd64.qcow2"
STOCK_IMAGE_URL = f"http://cloud.{DOMAIN}/stock/debian-13-genericcloud-amd64.qcow2"
ENTERPRISE_HOST = f"enterprise.{DOMAIN}"
MODEL_HOST = "model"
MODEL_URL = f"https://{MODEL_HOST}.{DOMAIN}"
NAMES = {
    f"{MODEL_HOST}.{DOMAIN}": WEB,
    f"cloud.{DOMAIN}": WEB,
    f"deb.{DOMAIN}": WEB,
    f"www.{DOMAIN}": WEB,
    ENTERPRISE_HOST: WEB,
    f"nas.{DOMAIN}": LAN_HOST,
    **{f"{node.name}.{DOMAIN}": node.address for node in NODES},
}
