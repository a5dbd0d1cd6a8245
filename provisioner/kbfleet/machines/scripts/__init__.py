"""The scripts that are sent to other machines.

Each takes its paths below KBFLEET_ROOT, which only tests set.
"""

import functools
from collections.abc import Collection
from pathlib import Path

import kbwire
from kbfleet.config.backings import LocalBacking


@functools.cache
def script_text(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(name: str, *arguments: object) -> list[str]:
    """Build the command that runs a shell script. The arguments are passed as they are, never pasted in."""
    return ["bash", "-euc", script_text(f"{name}.sh"), name, *map(str, arguments)]


def backing_script(backing: LocalBacking, name: str, *arguments: object) -> list[str]:
    """Build the command that runs a shell script, with the functions of one kind of backing."""
    text = script_text(f"backing_{backing.kind}.sh") + script_text(f"{name}.sh")
    return ["bash", "-euc", text, name, *map(str, arguments)]


def saving_settings(workspaces: Collection[str], command: list[str]) -> list[str]:
    """Wrap a command that changes these workspaces' files, so that those on RBD carry the change along."""
    name = command[3] if command[0] == "bash" else command[0]  # for error messages
    return ["bash", "-euc", script_text("saving_settings.sh"), name, " ".join(sorted(workspaces)), *command]


def python_script(name: str, *arguments: str) -> list[str]:
    """Build the command that runs a Python script, which may use only the standard library."""
    return ["python3", "-ISc", script_text(f"{name}.py"), *arguments]


def node_module(name: str, *arguments: str) -> list[str]:
    """Build the command that runs a module of kbnode, which may use only the standard library."""
    source = Path(kbwire.__file__).parents[1] / "kbnode" / f"{name}.py"
    return ["python3", "-ISc", source.read_text(encoding="utf-8"), *arguments]
