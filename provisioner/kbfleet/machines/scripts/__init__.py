"""The scripts that are sent to other machines.

Each takes its paths below KBFLEET_ROOT, which only tests set.
"""

import functools
from pathlib import Path


@functools.cache
def script_text(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(name: str, *arguments: object) -> list[str]:
    """Build the command that runs a shell script. The arguments are passed as they are, never pasted in."""
    return ["bash", "-euc", script_text(f"{name}.sh"), name, *map(str, arguments)]


def python_script(name: str, *arguments: str) -> list[str]:
    """Build the command that runs a Python script, which may use only the standard library."""
    return ["python3", "-ISc", script_text(f"{name}.py"), *arguments]
