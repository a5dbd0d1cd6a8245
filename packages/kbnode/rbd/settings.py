"""The files that tell a node about a workspace: its descriptions, its export and its schedules' timers.

The services read them on the node's own disk, which never stalls. The state image holds the copy that counts,
and a node serves from its own only while it has the vault mounted.
"""

import fnmatch
import json
import os
from contextlib import suppress
from pathlib import Path

from kbnode.rbd.pool import on_node, run
from kbnode.rbd.stay import Stay, device_at, new_token, turn, write
from kbvault.store import state_files

_SERVICES = {"gateway": ".json", "proxy": ".conf", "tasks": ".json"}


class Settings:
    def __init__(self, stay: Stay) -> None:
        self._stay, name = stay, stay.workspace
        self._services = on_node(f"/etc/kbfleet/services/{stay.fleet}")
        self.files = {
            "keeper": on_node(f"/etc/kbfleet/workspaces/{name}.json"),
            "export": on_node(f"/etc/exports.d/kbfleet-{name}.exports"),
            **{service: self._services / service / f"{name}{end}" for service, end in _SERVICES.items()},
        }
        self._units, self._schedules = on_node("/etc/systemd/system"), f"kb-schedule@{stay.fleet}:{name}:*"
        self._copy, self._turns = stay.state / "settings.json", stay.state / "turns.json"
        self._boot_rules = on_node(f"/etc/tmpfiles.d/kbfleet-{name}.conf")

    def expire_at_boot(self) -> None:
        """After a power cut the vault may be elsewhere, so systemd deletes them before any service starts."""
        write(self._boot_rules, "".join(f"r! {file}\n" for file in self.files.values()))

    def save(self) -> None:
        """Copy the node's files to the image. If that is away, the export in it no longer holds."""
        stay = self._stay
        if not device_at(stay.state):
            stay.token = new_token()
            stay.save()
            return
        files = {role: file.read_text("utf-8") for role, file in self.files.items() if file.exists()}
        timers = {file.name: file.read_text("utf-8") for file in self._timers()}
        copy = {"workspace": stay.workspace, "token": stay.token, "files": files, "timers": timers}
        write(self._copy, state_files.as_lines([copy]).decode(), 0o600)

    def restore(self) -> None:
        """Put in place what holds on this node. The provisioner writes the rest."""
        copy = state_files.load(self._copy)
        if copy.get("workspace") != self._stay.workspace:
            return  # it is new, or has been renamed
        # Without its own file, a service is not set up here. And an address is trusted only behind a
        # firewall that has been checked, so the export does not follow the vault to another node.
        services = [name for name, end in _SERVICES.items() if (self._services / f"{name}{end}").exists()]
        holding = {"keeper", *services, *(["export"] if copy["token"] == self._stay.token else [])}
        for role in holding & copy["files"].keys():
            if not self.files[role].exists():
                write(self.files[role], copy["files"][role], 0o600 if role == "keeper" else 0o644)
        if "tasks" in services:
            for name in copy["timers"].keys() - {file.name for file in self._timers()}:
                write(self._units / name, copy["timers"][name])

    def start(self) -> None:
        """Have the node follow the files that are in place."""
        _reread_exports()
        with turn(f"{self._stay.fleet}-services"):
            for service in (name for name in _SERVICES if self.files[name].exists()):
                run("systemctl", "enable", "--quiet", "--no-reload", self._unit(service))
                verb = "reload-or-restart" if service == "proxy" else "start"  # the others reread
                run("systemctl", verb, self._unit(service), seconds=360)
        if timers := [file.name for file in self._timers()]:
            run("systemctl", "enable", "--quiet", "--now", *timers)
        if self.files["keeper"].exists():
            run(on_node("/usr/local/bin/kb"), "keeper", "setup", self._stay.workspace, seconds=300)

    def withdraw(self) -> None:
        """Remove the descriptions and the export, so that the services let go of the vault."""
        for file in self.files.values():
            file.unlink(missing_ok=True)
        _reread_exports()

    def stop_timers(self) -> None:
        """Remove the timers. When each last ran goes along, so that a turn is neither missed nor repeated."""
        if not (timers := self._timers()):
            return
        run("systemctl", "disable", "--quiet", "--now", *(file.name for file in timers))
        run("systemctl", "stop", f"{self._schedules}.service")
        turns = {
            file.name: _stamp(file.name).stat().st_mtime for file in timers if _stamp(file.name).exists()
        }
        if device_at(self._stay.state):
            with suppress(OSError):  # a node that is fenced cannot write
                write(self._turns, json.dumps(turns))
        for file in timers:
            _stamp(file.name).unlink(missing_ok=True)
            file.unlink()

    def forget(self) -> None:
        """Stop each service that has no workspace left."""
        with turn(f"{self._stay.fleet}-services"):
            for service, end in _SERVICES.items():
                if not (self._services / f"{service}{end}").exists():
                    continue
                if not any((self._services / service).glob(f"*{end}")):
                    run("systemctl", "disable", "--quiet", "--now", self._unit(service))
                elif service == "proxy":
                    run("systemctl", "try-reload-or-restart", self._unit(service))
        self._boot_rules.unlink(missing_ok=True)

    def take_turns(self) -> None:
        """Tell systemd when each timer last ran. Left in the image, that could repeat a turn later."""
        turns = json.loads(self._turns.read_bytes()) if self._turns.exists() else {}
        for name in fnmatch.filter(turns, self._schedules):
            write(_stamp(name), "")
            os.utime(_stamp(name), (turns[name], turns[name]))
        self._turns.unlink(missing_ok=True)

    def _timers(self) -> list[Path]:
        return sorted(self._units.glob(f"{self._schedules}.timer"))

    def _unit(self, service: str) -> str:
        return f"kb-{service}@{self._stay.fleet}.service"


def _stamp(timer: str) -> Path:
    return on_node(f"/var/lib/systemd/timers/stamp-{timer}")


def _reread_exports() -> None:
    with turn("exportfs"):
        run("exportfs", "-ra", accept=(0, 1))  # it also fails for someone else's broken export
