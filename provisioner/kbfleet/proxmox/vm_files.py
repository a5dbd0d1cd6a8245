"""A VM as its file in /etc/pve describes it. While its node is down, the API does not."""

from itertools import takewhile
from urllib.parse import unquote

from kbfleet.domain.firewall import GuestFirewall
from kbfleet.domain.marks import read_mark
from kbfleet.domain.observed import Vm


def stranded_vm(text: str, node: str, vmid: int, fleet: str) -> Vm | None:
    """Returns None for a VM without the fleet's mark. Pending values and snapshots are left out."""
    lines = list(takewhile(lambda line: not line.startswith("["), text.split("\n")))
    settings = (line.partition(":") for line in lines if line.strip() and not line.startswith("#"))
    config = {key: value.strip() for key, _, value in settings}
    config["description"] = "\n".join(unquote(line[1:]) for line in lines if line.startswith("#"))
    mark = read_mark(config["description"])
    if mark is None or mark.fleet != fleet:
        return None
    return Vm(vmid, node, mark, False, config, frozenset(), GuestFirewall({}, (), None), is_stranded=True)
