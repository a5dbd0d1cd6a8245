"""Who is calling, and with which key.

An address counts only while its vault is exported to it. So the gateway trusts no VM before its firewall
has been checked, and none that is in quarantine.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kbnode.gateway.refusal import Refusal
from kbvault.store.files import stamp
from kbwire.services import GatewayAgent, GatewayWorkspace, key_file_name

log = logging.getLogger(__name__)


class Caller(NamedTuple):
    workspace: GatewayWorkspace
    agent: GatewayAgent

    @property
    def name(self) -> str:
        return f"{self.workspace.name}/{self.agent.name}"


class Callers:
    def __init__(self, settings: Path, exports: Path) -> None:
        self._descriptions, self._keys, self._exports = settings / "gateway", settings / "keys", exports
        self._stamps: dict[Path, str] = {}
        self.by_address: dict[str, Caller] = {}

    def refresh(self) -> None:
        """Read the files again if any has changed."""
        stamps = {}
        for file in (*self._descriptions.glob("*.json"), *self._exports.glob("kbfleet-*.exports")):
            with suppress(FileNotFoundError):
                stamps[file] = stamp(file.stat())
        if stamps != self._stamps:
            callers = (caller for file in stamps if file.suffix == ".json" for caller in self._admitted(file))
            self._stamps, self.by_address = stamps, {caller.agent.address: caller for caller in callers}

    def key(self, caller: Caller, service: str) -> str:
        """Return the workspace's own key, or else the fleet's. It is read for each call, so it can rotate."""
        upstream = caller.workspace.services[service]
        for workspace in (caller.workspace.name, "") if upstream.header else ():
            with suppress(FileNotFoundError):
                return (self._keys / key_file_name(service, workspace)).read_text()
        if upstream.needs_key:
            raise Refusal.for_missing_key(service)
        return ""

    def has_own_key(self, caller: Caller, service: str) -> bool:
        """Check that no other workspace can call with the same key, under any service's name."""
        name = caller.workspace.name
        with suppress(FileNotFoundError):
            own = (self._keys / key_file_name(service, name)).read_text()
            others = (file for file in self._keys.glob("[!.]*") if file.name.partition("@")[2] != name)
            return bool(caller.workspace.services[service].header) and all(
                file.read_text() != own for file in others
            )
        return False

    def _admitted(self, file: Path) -> list[Caller]:
        try:
            workspace = GatewayWorkspace.from_dict(json.loads(file.read_bytes()))
            exports = (self._exports / f"kbfleet-{workspace.name}.exports").read_text()
        except FileNotFoundError:
            return []
        except ValueError as error:
            log.error("%s is not valid, and `kbfleet apply` writes it again: %s", file, error)
            return []
        return [Caller(workspace, agent) for agent in workspace.agents if f" {agent.address}(" in exports]
