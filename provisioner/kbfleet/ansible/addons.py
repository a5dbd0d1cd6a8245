"""Packs agent programs and the gateway's libraries, so that targets need no registry."""

from functools import partial
from pathlib import Path

from kbfleet.ansible.addon_contents import GATEWAY, addon_digest, lock_of, scripts_of
from kbfleet.ansible.archives import add_scripts, install_wheels, packed
from kbfleet.ansible.locked_packages import unpack_locked
from kbfleet.errors import KbfleetError
from kbwire.programs import PROGRAMS

NAMES = (GATEWAY, *PROGRAMS)


def build(name: str, python: str, machine: str) -> Path:
    archive = f"{name}-{addon_digest(name)}-py{python}-{machine}"
    return packed("addons", archive, partial(_fill, name, python, machine))


def _fill(name: str, python: str, machine: str, tree: Path) -> None:
    if name == GATEWAY or PROGRAMS[name].package.startswith("pypi:"):
        install_wheels(tree / "lib", python, machine, lock_of(name))
    elif machine == "x86_64":
        unpack_locked(lock_of(name), tree)
    else:
        raise KbfleetError(f"{name} is pinned for x86_64, and this VM is {machine}.", "Install it by a role.")
    add_scripts(tree, scripts_of(name))
