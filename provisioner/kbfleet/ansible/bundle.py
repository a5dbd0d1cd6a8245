"""Packs `kb` with its hash-locked wheels for one Python, so that targets need no package index."""

import functools
import shutil
from pathlib import Path
from typing import NamedTuple

import kbvault
from kbfleet.ansible.archives import add_scripts, install_wheels, packed
from kbfleet.resources import render
from kbfleet.util.digests import digest_files, digest_of, source_files

SOURCE = Path(kbvault.__file__).parents[1]


class Bundle(NamedTuple):
    entry: str  # the package whose `cli` is its `kb`
    lock: str
    packages: tuple[str, ...]  # or modules. Import contracts keep each bundle from needing any other.


_NOTE_LEVEL = ("command", "errors", "limits", "markdown", "memory", "paths", "store", "text")
_WIRE_OF_NODES = ("codec", "errors", "keeper", "records", "release", "requests", "services", "tasks")
_WIRE_OF_GUESTS = ("programs", "records", "tasks.orders")
BUNDLES = {
    "node": Bundle(
        "kbnode",
        "kbnode/requirements.lock",
        (
            "kbnode",
            *(f"kbvault.{name}" for name in _NOTE_LEVEL),
            *(f"kbwire.{name}" for name in _WIRE_OF_NODES),
        ),
    ),
    "guest": Bundle(
        "kbguest",
        "kbvault/requirements.lock",
        ("kbguest", "kbvault", *(f"kbwire.{name}" for name in _WIRE_OF_GUESTS)),
    ),
    "both": Bundle("kbguest", "kbvault/requirements.lock", ("kbguest", "kbnode", "kbvault", "kbwire")),
}


@functools.cache
def package_digest(kind: str) -> str:
    """Return the version of what goes onto that kind of machine."""
    return digest_of(digest_files(SOURCE, _sources(kind)), _scripts(kind))


def _sources(kind: str) -> list[Path]:
    files = set()
    for name in BUNDLES[kind].packages:
        path = SOURCE.joinpath(*name.split("."))
        files.update(source_files(path) if path.is_dir() else [path.with_suffix(".py")])
        files.update(SOURCE / package / "__init__.py" for package in path.relative_to(SOURCE).parents[:-1])
    return sorted(files)


def build(kind: str, python: str, machine: str) -> Path:
    def fill(tree: Path) -> None:
        install_wheels(tree / "lib", python, machine, SOURCE / BUNDLES[kind].lock)
        _add_source(tree, kind)

    return packed("bundles", f"{package_digest(kind)}-py{python}-{machine}", fill)


def _add_source(tree: Path, kind: str) -> None:
    for path in _sources(kind):
        copy = tree / "lib" / path.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    add_scripts(tree, _scripts(kind))
    (tree / "bin").mkdir()
    (tree / "bin/kb").symlink_to("../kb")


def _scripts(kind: str) -> dict[str, str]:
    entry = BUNDLES[kind].entry
    return {"kb": render("kb.j2", package=entry), "trial": render("kb-trial.j2", package=entry)}
