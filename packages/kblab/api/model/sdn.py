"""Software-defined networks: the configuration being edited, and the one last applied."""

import copy
from dataclasses import dataclass, field
from typing import Any

from kblab.backend import Vnet

Section = dict[str, dict[str, Any]]  # id -> settings
Config = dict[str, Section]  # zone, vnet or subnet -> its section


def _empty() -> Config:
    return {"zone": {}, "vnet": {}, "subnet": {}}


def subnet_parts(subnet_id: str) -> dict[str, str]:
    zone, network, mask = subnet_id.split("-")
    return {"zone": zone, "network": network, "mask": mask, "cidr": f"{network}/{mask}"}


@dataclass
class Sdn:
    edited: Config = field(default_factory=_empty)
    running: Config = field(default_factory=_empty)

    def commit(self) -> None:
        self.running = copy.deepcopy(self.edited)

    def zone_of(self, bridge: str) -> str:
        return str(self.running["vnet"].get(bridge, {}).get("zone", "localnetwork"))

    def with_changes(self, kind: str) -> Section:
        """The `pending=1` view: running values, with the edits under `pending` and a `state`."""
        edited, running = self.edited[kind], self.running[kind]
        view = {}
        for name in running | edited:
            old, new = running.get(name), edited.get(name)
            entry = dict(old or {})
            if new is None:
                entry |= {"state": "deleted", "pending": {}}
            elif new != old:
                changes = {key: value for key, value in new.items() if entry.get(key) != value}
                changes |= {key: "deleted" for key in entry if key not in new}
                entry |= {key: changes.pop(key) for key in ("type", "vnet") if key in changes}
                entry |= {"state": "changed" if old else "new", "pending": changes}
            view[name] = entry
        return view

    def vnets_on(self, node: str) -> list[Vnet]:
        vnets = []
        for name, settings in self.running["vnet"].items():
            nodes = self.running["zone"][settings["zone"]].get("nodes")
            if nodes and node not in nodes.split(","):
                continue
            gateway, snat = None, False
            for subnet_id, subnet in self.running["subnet"].items():
                if subnet["vnet"] == name and "gateway" in subnet:
                    gateway = f"{subnet['gateway']}/{subnet_parts(subnet_id)['mask']}"
                    snat = bool(subnet.get("snat"))
            vnets.append(Vnet(name, gateway, snat, bool(settings.get("isolate-ports"))))
        return vnets
