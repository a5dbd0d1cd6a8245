"""The Python API."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from kbfleet import changes, engine, quarantine
from kbfleet.changes import Change, find_agent
from kbfleet.config.edit import write_fleet_text
from kbfleet.config.load import read_fleet_text
from kbfleet.config.model import FleetConfig
from kbfleet.doctor import diagnose
from kbfleet.errors import KbfleetError, NotFoundError, Problem
from kbfleet.machines.protocols import Guest
from kbfleet.model.state import State
from kbfleet.plan.model import Plan
from kbfleet.progress import Progress, Report, silent
from kbfleet.revisions import FleetFile
from kbfleet.session import Connector, guest_of, reach_nodes
from kbfleet.ssh import Shell
from kbfleet.status import Status, read_status
from kbfleet.text import suggest
from kbfleet.vaults import Tasks, Vaults
from kbfleet.verify.proof import Verdict, verify


class Fleet:
    """The fleet that a file declares. Calls may come from several threads or processes at once.

    Agents are named `workspace/name`, or by their name alone if no other has it. `allow` holds the
    consents of `kbfleet apply --allow`. Every error is a KbfleetError.
    """

    def __init__(
        self, path: Path | str, *, progress: Progress = silent, connector: Connector | None = None
    ) -> None:
        self.path = Path(path)
        self.progress = progress
        self.vaults = Vaults(self.host_of)
        self.tasks = Tasks(self.host_of)
        self._connector = connector or Connector()
        self._file = FleetFile.read(self.path)
        self._machines = self._connector.machines(self._file.config, self._connector.clock(self._file.config))

    @classmethod
    def open(cls, path: Path | str = "fleet.yml", *, progress: Progress = silent) -> Self:
        return cls(path, progress=progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._machines.close()

    @property
    def config(self) -> FleetConfig:
        """What the file says now."""
        return self._read().config

    def doctor(self) -> tuple[list[Problem], list[str]]:
        """What would stop an apply, and what is only worth knowing."""
        return diagnose(self._read(), self._connector)

    def plan(self, only: str = "", *, deep: bool = False) -> Plan:
        return self.preview(changes.apply(only, deep=deep))

    def apply(self, only: str = "", *, deep: bool = False, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.apply(only, deep=deep), allow=allow)

    def destroy(
        self,
        *,
        delete_vaults: Collection[str] = (),
        remove_network: bool = False,
        allow: Collection[str] = (),
    ) -> Report:
        return self.carry_out(changes.destroy(delete_vaults, remove_network=remove_network), allow=allow)

    def status(self) -> Status:
        with self._connector.session(self.config) as session:
            return read_status(self._file, session)

    def verify(self) -> list[Verdict]:
        with self._connector.session(self.config) as session:
            return verify(self._file.config, session)

    def create_workspace(
        self, name: str, *, agents: Collection[str] = (), allow: Collection[str] = (), **settings: Any
    ) -> Report:
        """`agents` holds names, or settings by name. `settings` are a workspace's keys in the fleet file."""
        return self.carry_out(changes.create_workspace(name, agents, settings), allow=allow)

    def remove_workspace(self, name: str) -> Report:
        """Destroys its VMs and archives its vault."""
        return self.carry_out(changes.remove_workspace(name))

    def add_agent(self, workspace: str, name: str, *, allow: Collection[str] = (), **settings: Any) -> Report:
        return self.carry_out(changes.add_agent(workspace, name, settings), allow=allow)

    def remove_agent(self, agent: str) -> Report:
        return self.carry_out(changes.remove_agent(self.agent_key(agent)))

    def resize_agent(
        self, agent: str, *, cores: int | None = None, memory: str | None = None, disk: str | None = None
    ) -> Report:
        sizes = {"cores": cores, "memory": memory, "disk": disk}
        return self.carry_out(changes.resize_agent(self.agent_key(agent), sizes))

    def restart_agent(self, agent: str) -> Report:
        return self.carry_out(changes.restart_agent(self.agent_key(agent)))

    def rebuild_agent(self, agent: str) -> Report:
        return self.carry_out(changes.rebuild_agent(self.agent_key(agent)))

    def quarantine_agent(self, agent: str) -> str:
        """Returns the agent's full name."""
        with self._connector.session(self.config) as session:
            return quarantine.cut_off(self._file.config, session, agent, self.progress)

    def release_agent(self, agent: str) -> Report:
        with self._connector.session(self.config) as session:
            key = quarantine.lift(self._file.config, session, self.agent_key(agent))
        return self.apply(key)

    def preview(self, change: Change) -> Plan:
        """The plan for one of `kbfleet.changes`. It writes nothing."""
        with self._connector.session(self.config) as session:
            return engine.preview(self._file, session, change)

    def carry_out(
        self, change: Change, *, allow: Collection[str] = (), reviewed: Plan | None = None
    ) -> Report:
        """With `reviewed`, a plan from `preview`, nothing is done unless that is still the plan."""
        with self._connector.session(self.config) as session:
            return engine.carry_out(self._file, session, change, allow, reviewed, self.progress)

    def pull(self) -> Path | None:
        """Fetch the fleet file that was last applied. Returns where this copy was kept, if it differed."""
        ours, current = self._read(), self.state().fleet_file
        if not current:
            raise KbfleetError("The nodes hold no fleet file yet.", "Run `kbfleet apply`.")
        if current == ours.text:
            return None
        names = (self.path.with_name(f"{self.path.name}.{number}.bak") for number in range(1, 1 << 30))
        kept = next(name for name in names if not name.exists())
        kept.write_bytes(self.path.read_bytes())
        write_fleet_text(self.path, current)
        return kept

    def state(self) -> State:
        """What the nodes remember: placement, addresses, archives."""
        return reach_nodes(self.config, self._machines).state

    def agent_key(self, agent: str) -> str:
        declared = self.config.agent_keys
        try:
            return find_agent(agent, declared)
        except NotFoundError:  # a script may have added it through another copy of the file
            return find_agent(agent, {*declared, *self.state().agents()})

    def host_of(self, workspace: str) -> Shell:
        """Root on the node that holds a vault."""
        state = self.state()
        if workspace not in state.workspaces:
            advice = (
                "Run `kbfleet apply`."
                if workspace in self.config.workspaces
                else suggest(workspace, state.workspaces)
            )
            raise NotFoundError(f"There is no workspace {workspace} on the nodes.", advice)
        return self._machines.host(state.node_of(workspace)).shell

    def guest(self, agent: str) -> "closing[Guest]":
        """An agent's VM, as a context manager."""
        state = self.state()
        return closing(guest_of(self._machines, state, find_agent(agent, state.agents())))

    def _read(self) -> FleetFile:
        self._file = self._file.with_text(read_fleet_text(self.path))
        return self._file
