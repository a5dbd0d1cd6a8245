"""Packs the optional software, so that targets need no registry: agent programs, and the gateway's libraries.

The kb_addon role runs this on the controller: python -m kbfleet.ansible.addons 3.13 x86_64 NAME
"""

import json
import sys
from functools import partial
from pathlib import Path

from kbfleet.ansible.addon_contents import GATEWAY, addon_digest, lock_of, scripts_of
from kbfleet.ansible.archives import install_wheels, packed, target_parser
from kbfleet.ansible.locked_packages import unpack_locked
from kbfleet.errors import KbfleetError
from kbwire.programs import PROGRAMS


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
    for path, text in scripts_of(name).items():
        (tree / path).parent.mkdir(exist_ok=True)
        (tree / path).write_text(text)
        (tree / path).chmod(0o755)


def main() -> None:
    parser = target_parser(__doc__)
    parser.add_argument("name", choices=(GATEWAY, *PROGRAMS))
    parser.add_argument("--unless", metavar="RELEASE", help="make no archive if this is the wanted release")
    options = parser.parse_args()
    answer = {"release": f"{addon_digest(options.name)}-py{options.python}"}
    try:
        if answer["release"] != options.unless:
            answer["archive"] = str(build(options.name, options.python, options.machine))
    except (KbfleetError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
