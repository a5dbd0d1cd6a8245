"""Packs kbvault with its hash-locked wheels for one Python, so that targets need no package index.

The kb_package role runs this on the controller: python -m kbfleet.ansible.bundle 3.13 x86_64 [--build]
"""

import functools
import json
import shutil
import sys
from pathlib import Path

import kbvault
from kbfleet.ansible.archives import install_wheels, packed, target_parser
from kbfleet.errors import KbfleetError
from kbfleet.resources import render
from kbfleet.util.digests import digest_files, digest_of, source_files

SOURCE = Path(kbvault.__file__).parent


@functools.cache
def package_digest(*, with_keeper: bool) -> str:
    """Return the version of what goes onto nodes or, without the keeper, onto VMs."""
    return digest_of(digest_files(SOURCE, _sources(with_keeper)), render("kb.j2"))


def _sources(with_keeper: bool) -> list[Path]:
    left_out = set() if with_keeper else {"keeper", "gateway"}  # only nodes run these
    return [file for file in source_files(SOURCE) if left_out.isdisjoint(file.relative_to(SOURCE).parts)]


def build(python: str, machine: str, *, with_keeper: bool) -> Path:
    def fill(tree: Path) -> None:
        install_wheels(tree / "lib", python, machine, SOURCE / "requirements.lock")
        _add_source(tree, with_keeper)

    return packed("bundles", f"{package_digest(with_keeper=with_keeper)}-py{python}-{machine}", fill)


def _add_source(tree: Path, with_keeper: bool) -> None:
    for path in _sources(with_keeper):
        copy = tree / "lib" / "kbvault" / path.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (tree / "kb").write_text(render("kb.j2"))
    (tree / "kb").chmod(0o755)


def main() -> None:
    parser = target_parser(__doc__)
    parser.add_argument("--build", action="store_true", help="make the archive, and print its path too")
    parser.add_argument(
        "--keeper", choices=("yes", "no"), default="yes", help="whether to include the keeper"
    )
    options = parser.parse_args()
    with_keeper = options.keeper == "yes"
    digest = package_digest(with_keeper=with_keeper)
    answer = {"digest": digest, "release": f"{digest}-py{options.python}"}
    try:
        if options.build:
            answer["archive"] = str(build(options.python, options.machine, with_keeper=with_keeper))
    except KbfleetError as error:
        sys.exit(str(error))
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
