"""The Python API."""

import threading
from collections.abc import Collection
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from kbfleet import changes
from kbfleet.changes import Change, find_agent
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.file import read_fleet_text, write_fleet_text
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.domain.state_layout import StateScope
from kbfleet.engine import pipeline
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connector, guest_of
from kbfleet.engine.events import Progress, Report, silent
from kbfleet.engine.plan.steps import Plan
from kbfleet.engine.revisions import FleetFile
from kbfleet.errors import (
    ApplyError,
    ConsentError,
    KbfleetError,
    NotFoundError,
    PreflightError,
    Problem,
    problems_in,
)
from kbfleet.machines.guest import Guest
from kbfleet.machines.protocols import Machines
from kbfleet.machines.ssh import Shell
from kbfleet.status import Status
from kbfleet.tasks import AgentTasks
from kbfleet.util.text import suggest
from kbfleet.vaults import Vaults
from kbfleet.vaults.times import Moment
from kbfleet.workflows import listings, move, nodes, quarantine, service_keys
from kbfleet.workflows.doctor import diagnose
from kbfleet.workflows.login import find_running_agent
from kbfleet.workflows.status import read_status
from kbfleet.workflows.usage import AgentUsage, read_usage
from kbfleet.workflows.verify.proof import Verdict, verify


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
        self.vaults = Vaults(self.host_of, lambda: self.config.name)
        self.tasks = AgentTasks(lambda: self.config, self._machines, self.host_of, self.guest)
        self.connector = connector or Connector()
        self._file = FleetFile.read(self.path)
        self._opened: list[tuple[object, Machines]] = []  # each with the settings that it was opened for
        self._opening = threading.Lock()

    @classmethod
    def open(cls, path: Path | str = "fleet.yml", *, progress: Progress = silent) -> Self:
        return cls(path, progress=progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for _, machines in self._opened:
            machines.close()

    @property
    def config(self) -> FleetConfig:
        """What the file says now."""
        return self._read().config

    def doctor(self) -> tuple[list[Problem], list[str]]:
        """List what would stop an apply, and what is only worth knowing."""
        return diagnose(self._read(), self.connector)

    def plan(self, only: str = "", *, deep: bool = False) -> Plan:
        return self.preview(changes.apply(only, deep=deep))

    def apply(self, only: str = "", *, deep: bool = False, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.apply(only, deep=deep), allow=allow)

    def destroy(
        self,
        *,
        delete_vaults: Collection[str] = (),
        remove_network: bool = False,
        uninstall: bool = False,
        allow: Collection[str] = (),
    ) -> Report:
        change = changes.destroy(delete_vaults, remove_network=remove_network, uninstall=uninstall)
        return self.carry_out(change, allow=allow)

    def status(self) -> Status:
        with self.connector.connect(self.config) as connections:
            return read_status(self._file, connections)

    def verify(self) -> list[Verdict]:
        with self.connector.connect(self.config) as connections:
            return verify(self._file.config, connections)

    def list_agents(self, workspace: str = "") -> list[listings.ListedAgent]:
        return list(listings.list_agents(self.config, self.state(), workspace))

    def list_workspaces(self) -> list[listings.ListedWorkspace]:
        return list(listings.list_workspaces(self.config, self.state()))

    def list_archives(self) -> list[dict[str, str]]:
        return listings.list_archives(self.state())

    def has(self, name: str, *, with_archives: bool = False) -> bool:
        """Check whether the fleet file or the nodes have this workspace, or this workspace/agent."""
        state = self._state_of(AgentKey(name).workspace)
        archived = [archive.workspace for archive in state.archives if with_archives]
        return self.config.declares(name) or name in (*state.workspaces, *state.agents(), *archived)

    def create_workspace(
        self,
        name: str,
        *,
        agents: Collection[str] = (),
        exist_ok: bool = False,
        allow: Collection[str] = (),
        **settings: Any,
    ) -> Report:
        """Add a workspace to the fleet file, and apply that alone.

        `agents` holds names, or settings by name. `settings` are a workspace's keys in the fleet file.
        With `exist_ok`, a workspace that the file has with these settings is finished, and is no error.
        """
        return self.carry_out(
            changes.create_workspace(name, agents, settings, exist_ok=exist_ok), allow=allow
        )

    def remove_workspace(
        self, name: str, *, delete_vault: bool = False, missing_ok: bool = False, allow: Collection[str] = ()
    ) -> Report:
        """Take a workspace out of the fleet file, destroy its VMs and archive its vault.

        With `delete_vault`, erase its notes, history, usage and archives instead.
        With `missing_ok`, a workspace that is gone already is no error.
        """
        if missing_ok and not self.has(name, with_archives=delete_vault):
            return Report()
        change = changes.remove_workspace(name, delete_vault=delete_vault, missing_ok=missing_ok)
        return self.carry_out(change, allow=allow)

    def purge_workspace(self, name: str, *, allow: Collection[str] = ()) -> Report:
        """Erase the archives of a workspace."""
        return self.carry_out(changes.purge_workspace(name), allow=allow)

    def move_workspace(
        self,
        name: str,
        node: str,
        backup: Path | str | None = None,
        *,
        allow: Collection[str] = (),
        reviewed: Plan | None = None,
    ) -> Report:
        """Move a workspace to another node. On shared storage its VMs restart there, with their disks.

        Any other travels in the file `backup`, and gets new VMs.
        After a failure, the same call finishes the move. `reviewed` is a plan from `plan_move`.
        """
        wanted = move.WantedMove(name, node, backup)
        with self.connector.connect(self.config) as connections:
            if not nodes.move_on_shared_storage(self._file, connections, wanted):
                return move.carry_out(
                    self._file, connections, self.vaults, wanted, allow, reviewed, self.progress
                )
        return self.carry_out(changes.move_whole_workspace(name, node), allow=allow, reviewed=reviewed)

    def plan_move(self, name: str, node: str, backup: Path | str | None = None) -> Plan:
        """Plan both ends of `move_workspace`. It writes nothing."""
        wanted = move.WantedMove(name, node, backup)
        with self.connector.connect(self.config) as connections:
            whole = nodes.move_on_shared_storage(self._file, connections, wanted)
            return whole or move.preview(self.path, connections, wanted)

    def list_nodes(self) -> list[nodes.ListedNode]:
        with self.connector.connect(self.config) as connections:
            return nodes.list_nodes(self._file.config, connections)

    def drain_node(self, node: str, *, allow: Collection[str] = (), reviewed: Plan | None = None) -> Report:
        """Move every workspace off a node, and place none there until `rejoin_node`.

        After a failure, the same call finishes the drain. `reviewed` is a plan from `plan_drain`.
        """
        with self.connector.connect(self.config) as connections:
            draining = nodes.Draining(self._file, connections, node)
            return draining.carry_out(self.vaults, allow, reviewed, self.progress)

    def plan_drain(self, node: str) -> Plan:
        """Plan `drain_node`. It writes nothing."""
        with self.connector.connect(self.config) as connections:
            return nodes.Draining(self._file, connections, node).plan

    def recover_node(self, node: str, *, allow: Collection[str] = ()) -> Report:
        """Fence a dead node from Ceph, and start its workspaces on the others. Allow `fence`."""
        return self.carry_out(changes.recover_node(node), allow=allow)

    def rejoin_node(self, node: str, *, allow: Collection[str] = ()) -> Report:
        """Lift a node's drain or its fence, once it holds nothing of the workspaces that left."""
        return self.carry_out(changes.rejoin_node(node), allow=allow)

    def add_agent(
        self,
        workspace: str,
        name: str,
        *,
        exist_ok: bool = False,
        allow: Collection[str] = (),
        **settings: Any,
    ) -> Report:
        return self.carry_out(changes.add_agent(workspace, name, settings, exist_ok=exist_ok), allow=allow)

    def remove_agent(self, agent: str, *, missing_ok: bool = False, allow: Collection[str] = ()) -> Report:
        """With `missing_ok`, an agent that is gone already is no error. Name it as workspace/name then."""
        key = changes.full_name(agent) if missing_ok else self.agent_key(agent)
        if missing_ok and not self.has(key):
            return Report()
        return self.carry_out(changes.remove_agent(key, missing_ok=missing_ok), allow=allow)

    def resize_agent(
        self,
        agent: str,
        *,
        cores: int | None = None,
        memory: str | None = None,
        disk: str | None = None,
        allow: Collection[str] = (),
    ) -> Report:
        sizes = {"cores": cores, "memory": memory, "disk": disk}
        return self.carry_out(changes.resize_agent(self.agent_key(agent), sizes), allow=allow)

    def stop_agent(self, agent: str, *, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.set_power(self.agent_key(agent), "stopped"), allow=allow)

    def start_agent(self, agent: str, *, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.set_power(self.agent_key(agent), "running"), allow=allow)

    def restart_agent(self, agent: str, *, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.restart_agent(self.agent_key(agent)), allow=allow)

    def rebuild_agent(self, agent: str, *, allow: Collection[str] = ()) -> Report:
        return self.carry_out(changes.rebuild_agent(self.agent_key(agent)), allow=allow)

    def fill_spares(self, *, allow: Collection[str] = ()) -> Report:
        """Make the spare VMs that are missing, and replace those that are out of date."""
        return self.carry_out(changes.fill_spares(), allow=allow)

    def quarantine_agent(self, agent: str, *, allow: Collection[str] = ()) -> str:
        """Cut an agent off at once, and return its full name. No consent is ever needed."""
        with self.connector.connect(self.config) as connections:
            return quarantine.cut_off(self._file.config, connections, agent, self.progress)

    def release_agent(self, agent: str, *, allow: Collection[str] = ()) -> Report:
        """End an agent's quarantine, unless the apply that reconnects it would be refused."""
        key = self.agent_key(agent)
        self.plan(key).vet(allow)
        with self.connector.connect(self.config) as connections:
            quarantine.lift(self._file.config, connections, key)
        try:
            return self.apply(key, allow=allow)
        except (PreflightError, ConsentError) as error:
            raise ApplyError(
                f"The quarantine of {key} has ended, but it is not reconnected yet.",
                problems_in(error),
                changes.apply(key).request.retry_hint,
            ) from error

    def set_secret(self, service: str, key: str, *, workspace: str = "") -> service_keys.StoredKey:
        """Give the gateways a service's key, for the fleet or one workspace. The next call uses it."""
        return service_keys.set_key(self.config, self._machines(), service, workspace, key)

    def list_secrets(self) -> list[service_keys.StoredKey]:
        """List which keys are set. Their values cannot be read back."""
        return service_keys.list_keys(self.config, self._machines())

    def remove_secret(self, service: str, *, workspace: str = "") -> service_keys.StoredKey:
        return service_keys.remove_key(self.config, self._machines(), service, workspace)

    def usage(self, workspace: str = "", *, since: Moment = "7d") -> list[AgentUsage]:
        """List tokens, requests and refusals, by day and agent."""
        return read_usage(self.config, self._machines(), workspace, since)

    def preview(self, change: Change) -> Plan:
        """Plan one of `kbfleet.changes`. It writes nothing."""
        return self.dry_run(change).plan

    def dry_run(self, change: Change) -> pipeline.DryRun:
        """Return a change's plan, and its edit to the fleet file. It writes nothing."""
        with self.connector.connect(self.config) as connections:
            return pipeline.dry_run(self.path, connections, change)

    def carry_out(
        self, change: Change, *, allow: Collection[str] = (), reviewed: Plan | None = None
    ) -> Report:
        """Carry out one of `kbfleet.changes`.

        With `reviewed`, a plan from `preview`, nothing is done unless that is still the plan.
        """
        with self.connector.connect(self.config) as connections:
            replace_spares = partial(self.connector.replace_spares, self.path)
            return pipeline.carry_out(
                self._file, connections, change, allow, reviewed, self.progress, replace_spares
            )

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
        """Read what the nodes remember: placement, addresses, archives."""
        return reach_nodes(self.config, self._machines()).state

    def agent_key(self, agent: str) -> AgentKey:
        declared = self.config.agent_keys
        try:
            return find_agent(agent, declared)
        except NotFoundError:  # a script may have added it through another copy of the file
            return find_agent(agent, {*declared, *self.state().agents()})

    def host_of(self, workspace: str) -> Shell:
        """Open a root shell on the node that holds a vault."""
        state = self._state_of(workspace)
        if workspace not in state.workspaces:
            advice = (
                "Run `kbfleet apply`."
                if workspace in self.config.workspaces
                else suggest(workspace, self.state().workspaces)
            )
            raise NotFoundError(f"There is no workspace {workspace} on the nodes.", advice)
        return self._machines().node(state.node_of(workspace)).shell

    def guest(self, agent: str) -> "closing[Guest]":
        """Connect to an agent's VM. Use the result as a context manager."""
        state = self.state()
        return closing(guest_of(self._machines(), state, find_running_agent(self.config, state, agent)))

    def _state_of(self, workspace: str) -> State:
        return reach_nodes(self.config, self._machines(), StateScope.records_of(workspace)).state

    def _machines(self) -> Machines:
        """Return connections that follow the file. Earlier ones stay open: a thread may be using them."""
        config = self.config
        settings = (config.name, config.proxmox.url, config.nodes, config.ssh, config.limits)
        with self._opening:
            if not self._opened or self._opened[-1][0] != settings:
                self._opened.append((settings, self.connector.machines(config, self.connector.clock(config))))
            return self._opened[-1][1]

    def _read(self) -> FleetFile:
        self._file = self._file.with_text(read_fleet_text(self.path))
        return self._file
