"""The scripts that are sent to other machines."""

import functools
from pathlib import Path


@functools.cache
def script_text(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(name: str, *arguments: object) -> list[str]:
    """The command that runs a shell script. The arguments are passed as they are, never pasted in."""
    return ["bash", "-euc", script_text(f"{name}.sh"), name, *map(str, arguments)]
