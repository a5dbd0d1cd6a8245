"""The changes that operators and scripts ask for: an edit to the fleet file, and what to apply of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from kbfleet.config import edit
from kbfleet.engine.plan.steps import Intent
from kbfleet.errors import NotFoundError, UsageError
from kbfleet.util.text import suggest


@dataclass(frozen=True)
class Change:
    intent: Intent
    edit: Callable[[str], str] | None = None


def find_agent(name: str, keys: Collection[str]) -> str:
    """The key of an agent given as workspace/name, by its host name, or by its own if no other has it."""
    if name in keys:
        return name
    found = [key for key in keys if name.lower() in (key, key.replace("/", "-"), key.partition("/")[2])]
    if len(found) > 1:
        raise UsageError(f"Several agents are called {name}.", f"Name one of {', '.join(sorted(found))}.")
    if not found:
        raise NotFoundError(f"There is no agent {name}.", suggest(name, keys))
    return found[0]


def apply(only: str = "", *, deep: bool = False) -> Change:
    return Change(Intent(only=only, deep=deep))


def destroy(delete_vaults: Collection[str] = (), *, remove_network: bool = False) -> Change:
    return Change(Intent(destroy=True, delete_vaults=frozenset(delete_vaults), remove_network=remove_network))


def create_workspace(name: str, agents: Collection[str], settings: Mapping[str, Any]) -> Change:
    declared = agents if isinstance(agents, Mapping) else {agent: {} for agent in agents}
    return Change(
        Intent(only=name), lambda text: edit.add_workspace(text, name, {**settings, "agents": declared})
    )


def remove_workspace(name: str) -> Change:
    return Change(Intent(only=name), lambda text: edit.remove_workspace(text, name))


def grow_vault(name: str, size: str) -> Change:
    return Change(
        Intent(only=name), lambda text: edit.set_value(text, ["workspaces", name, "vault_size"], size)
    )


def add_agent(workspace: str, name: str, settings: Mapping[str, Any]) -> Change:
    return Change(
        Intent(only=f"{workspace}/{name}"), lambda text: edit.add_agent(text, workspace, name, settings)
    )


def remove_agent(key: str) -> Change:
    return Change(Intent(only=key), lambda text: edit.remove_agent(text, *key.split("/")))


def resize_agent(key: str, sizes: Mapping[str, int | str | None]) -> Change:
    workspace, name = key.split("/")
    given = {setting: value for setting, value in sizes.items() if value is not None}
    if not given:
        raise UsageError("No new size was given.", "Name its cores, memory or disk.")

    def resize(text: str) -> str:
        for setting, value in given.items():
            text = edit.set_value(text, ["workspaces", workspace, "agents", name, setting], value)
        return text

    return Change(Intent(only=key), resize)


def restart_agent(key: str) -> Change:
    return Change(Intent(only=key, restart=True))


def rebuild_agent(key: str) -> Change:
    return Change(Intent(only=key, rebuild=True))


def build_template() -> Change:
    return Change(Intent(build_template=True))


def roll_out_template(only: str = "") -> Change:
    return Change(Intent(only=only, rollout=True))
