"""The changes that operators and scripts ask for: an edit to the fleet file, and what to apply of it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from kbfleet.config import edit
from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.engine.plan.requests import (
    Apply,
    BuildTemplates,
    Destroy,
    Erase,
    MoveWhole,
    PurgeArchives,
    RebuildAgent,
    Recover,
    Rejoin,
    Remove,
    Request,
    RestartAgent,
    RollOutTemplate,
)
from kbfleet.errors import AlreadyExistsError, NotFoundError, UsageError
from kbfleet.util.text import suggest


@dataclass(frozen=True)
class Change:
    request: Request
    edit: Callable[[str], str] | None = None
    # Takes out what `edit` adds. With it, an entry that is already there with the same settings is applied.
    undo: Callable[[str], str] | None = None


def find_agent(name: str, keys: Collection[str]) -> AgentKey:
    """Find an agent given as workspace/name, by its VM's name, or by its own if no other agent has it."""
    if name in keys:
        return AgentKey(name)
    found = [key for key in map(AgentKey, keys) if name.lower() in (key, key.vm_name, key.name)]
    if len(found) > 1:
        raise UsageError(f"Several agents are called {name}.", f"Name one of {', '.join(sorted(found))}.")
    if not found:
        raise NotFoundError(f"There is no agent {name}.", suggest(name, keys))
    return found[0]


def full_name(agent: str) -> AgentKey:
    if not (key := AgentKey(agent)).name:
        raise UsageError(f"{agent} does not say which workspace.", f"Write WORKSPACE/{agent}.")
    return key


def _names(given: Collection[str]) -> Collection[str]:
    """A string is a collection of its letters, and is meant as one name."""
    return [given] if isinstance(given, str) else given


def apply(only: str = "", *, deep: bool = False) -> Change:
    return Change(Apply(only, deep=deep))


def destroy(
    delete_vaults: Collection[str] = (), *, remove_network: bool = False, uninstall: bool = False
) -> Change:
    return Change(Destroy("", frozenset(_names(delete_vaults)), remove_network or uninstall, uninstall))


def create_workspace(
    name: str, agents: Collection[str], settings: Mapping[str, Any], *, exist_ok: bool = False
) -> Change:
    declared = agents if isinstance(agents, Mapping) else {agent: {} for agent in _names(agents)}
    return Change(
        Apply(name),
        lambda text: edit.add_workspace(text, name, {**settings, "agents": declared}),
        remove_workspace(name).edit if exist_ok else None,
    )


def remove_workspace(name: str, *, delete_vault: bool = False, missing_ok: bool = False) -> Change:
    if delete_vault:
        return erase_workspace(name)
    removal = Change(Remove(name), lambda text: edit.remove_workspace(text, name))
    return if_declared(removal) if missing_ok else removal


def erase_workspace(name: str) -> Change:
    return if_declared(Change(Erase(_workspace_name(name)), remove_workspace(name).edit))


def if_declared(removal: Change) -> Change:
    """Let a removal go on when an earlier run has edited the file. The plan refuses an unknown name."""

    def remove(text: str) -> str:
        with suppress(NotFoundError):
            return removal.edit(text) if removal.edit else text
        return text

    return replace(removal, edit=remove)


def or_update(addition: Change, settings: Mapping[str, Any]) -> Change:
    """Let the addition of a workspace or an agent that exists set those settings, and leave its others."""
    key = AgentKey(addition.request.only)
    place = ("workspaces", key.workspace, *(("agents", key.name) if key.name else ()))

    def add_or_update(text: str) -> str:
        with suppress(AlreadyExistsError):
            return addition.edit(text) if addition.edit else text
        return edit.merge(text, place, settings)

    return replace(addition, edit=add_or_update)


def purge_workspace(name: str) -> Change:
    return Change(PurgeArchives(_workspace_name(name)))


def _workspace_name(name: str) -> str:
    if not name or "/" in name:
        raise UsageError(f"{name!r} is not a workspace's name.", "`kbfleet workspace list` shows them.")
    return name


def grow_vault(name: str, size: str) -> Change:
    return Change(Apply(name), lambda text: edit.set_value(text, ["workspaces", name, "vault_size"], size))


def move_whole_workspace(name: str, node: str) -> Change:
    """Move a workspace that is on shared storage. `Fleet.move_workspace` also moves any other."""
    return Change(
        MoveWhole(name, node), lambda text: edit.set_value(text, ["workspaces", name, "node"], node)
    )


def recover_node(node: str) -> Change:
    return Change(Recover(node=node))


def rejoin_node(node: str) -> Change:
    return Change(Rejoin(node=node))


def add_agent(workspace: str, name: str, settings: Mapping[str, Any], *, exist_ok: bool = False) -> Change:
    key = AgentKey.of(workspace, name)
    return Change(
        Apply(key),
        lambda text: edit.add_agent(text, workspace, name, settings),
        remove_agent(key).edit if exist_ok else None,
    )


def remove_agent(key: str, *, missing_ok: bool = False) -> Change:
    agent = AgentKey(key)
    removal = Change(Remove(key), lambda text: edit.remove_agent(text, agent.workspace, agent.name))
    return if_declared(removal) if missing_ok else removal


def resize_agent(key: str, sizes: Mapping[str, int | str | None]) -> Change:
    agent = AgentKey(key)
    given = {setting: value for setting, value in sizes.items() if value is not None}
    if not given:
        raise UsageError("No new size was given.", "Name its cores, memory or disk.")

    def resize(text: str) -> str:
        for setting, value in given.items():
            text = edit.set_value(text, ["workspaces", agent.workspace, "agents", agent.name, setting], value)
        return text

    return Change(Apply(key), resize)


def set_power(key: str, power: Literal["running", "stopped"]) -> Change:
    agent = AgentKey(key)
    keys = ["workspaces", agent.workspace, "agents", agent.name, "power"]
    return Change(Apply(key), lambda text: edit.set_value(text, keys, power))


def restart_agent(key: str) -> Change:
    return Change(RestartAgent(key))


def rebuild_agent(key: str) -> Change:
    return Change(RebuildAgent(key))


def fill_spares() -> Change:
    return Change(Apply(SPARES))


def build_template() -> Change:
    return Change(BuildTemplates())


def roll_out_template(only: str = "") -> Change:
    return Change(RollOutTemplate(only))
