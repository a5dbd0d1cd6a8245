"""Names the release that a target should have, and packs it.

The kb_archive role runs this on the controller: python -m kbfleet.ansible.pack addon codex 3.13 x86_64
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

from kbfleet.ansible import addons, bundle, search_model
from kbfleet.ansible.addon_contents import addon_digest
from kbfleet.errors import KbfleetError

# For each kind: how to digest one by its name, how to pack it, and the names that there are.
_KINDS: dict[str, tuple[Callable[[str], str], Callable[[str, str, str], Path], tuple[str, ...]]] = {
    "package": (bundle.package_digest, bundle.build, tuple(bundle.BUNDLES)),
    "addon": (addon_digest, addons.build, addons.NAMES),
    "model": (search_model.model_digest, search_model.build, ()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=_KINDS)
    parser.add_argument("name")
    parser.add_argument("python", help="the target's Python version, such as 3.13")
    parser.add_argument("machine", help="its processor, such as x86_64")
    parser.add_argument("--unless", metavar="RELEASE", help="make no archive if this is the wanted release")
    options = parser.parse_args()
    digest, build, names = _KINDS[options.kind]
    if names and options.name not in names:
        parser.error(f"there is no {options.kind} {options.name!r}; choose from {', '.join(names)}")
    # An untrusted VM chose both, and they go into a path and a command.
    if not re.fullmatch(r"3\.\d{1,3} \w{1,20}", f"{options.python} {options.machine}", re.ASCII):
        parser.error("the target gave no usable Python version and processor")
    try:
        answer = {"release": f"{digest(options.name)}-py{options.python}"}
        if answer["release"] != options.unless:
            answer["archive"] = str(build(options.name, options.python, options.machine))
    except (KbfleetError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
