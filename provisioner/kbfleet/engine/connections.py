"""The connections that one operation works through."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State, StateStore, merge_states, parse_state
from kbfleet.engine.ssh_machines import SshMachines
from kbfleet.errors import DeadlineError, HostKeyError, KbfleetError, PreflightError, Problem, SshError
from kbfleet.machines.protocols import Guest, Machines
from kbfleet.proxmox.client import Api
from kbfleet.proxmox.token import read_token
from kbfleet.util.clock import Clock
from kbfleet.util.concurrency import each


@dataclass(frozen=True)
class ReachableNodes:
    """The nodes that answer over SSH, with the state that they hold, and why the others do not."""

    nodes: tuple[str, ...]
    unreachable: Mapping[str, Problem]
    state: State


def reach_nodes(config: FleetConfig, machines: Machines) -> ReachableNodes:
    def read(node: str) -> State | KbfleetError:
        try:
            return parse_state(machines.node(node).read_state(), config.name, node)
        except (SshError, HostKeyError, DeadlineError) as error:
            return error

    answers = each(read, sorted(config.nodes))
    copies = {node: answer for node, answer in answers.items() if isinstance(answer, State)}
    unreachable = {
        node: Problem(answer.message, answer.hint)
        for node, answer in answers.items()
        if isinstance(answer, KbfleetError)
    }
    if not copies:
        raise PreflightError("No node can be reached.", list(unreachable.values()))
    return ReachableNodes(tuple(copies), unreachable, merge_states(copies))


def guest_of(machines: Machines, state: State, key: AgentKey) -> Guest:
    record = state.agent(key)
    if not record.host_key:
        raise HostKeyError(f"{key} has not finished its first boot.", "Run `kbfleet apply`.")
    return machines.guest(state.node_of(key), key, record.address, record.host_key)


@dataclass(frozen=True)
class Connections:
    api: Api
    machines: Machines
    clock: Clock

    @contextmanager
    def locked(self, config: FleetConfig, waiting: Callable[[str], None]) -> Iterator[ReachableNodes]:
        """Hold the fleet's lock on every node that answers, taken in one order so that none deadlock."""
        before = reach_nodes(config, self.machines)
        with ExitStack() as locks:
            for node in before.nodes:
                locks.enter_context(self.machines.node(node).lock(waiting))
            copies = each(lambda node: self.machines.node(node).read_state(), before.nodes)
            state = merge_states(
                {node: parse_state(text, config.name, node) for node, text in copies.items()}
            )
            yield ReachableNodes(before.nodes, before.unreachable, state)

    def state_store(self, state: State, locked: Collection[str]) -> StateStore:
        """Make a store that saves each change on the nodes whose lock is held."""

        def save(text: str) -> None:
            each(lambda node: self.machines.node(node).save_state(text), locked)

        return StateStore(state, save)

    def close(self) -> None:
        self.api.close()
        self.machines.close()


class Connector:
    """Opens the connections to a fleet. Each operation has its own, so that several can run at once."""

    def clock(self, config: FleetConfig) -> Clock:
        return Clock(config.limits.patience)

    def api(self, config: FleetConfig, clock: Clock) -> Api:
        return Api(config.proxmox, read_token(config.proxmox.token_file), clock)

    def machines(self, config: FleetConfig, clock: Clock) -> Machines:
        return SshMachines(config, clock)

    @contextmanager
    def connect(self, config: FleetConfig) -> Iterator[Connections]:
        clock = self.clock(config)
        with closing(
            Connections(self.api(config, clock), self.machines(config, clock), clock)
        ) as connections:
            yield connections
