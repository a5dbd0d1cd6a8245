"""Packs a search model with the wheels that run it, so that VMs need no model hub and no package index."""

import shutil
from functools import partial
from pathlib import Path

from kbfleet.ansible.archives import add_scripts, install_wheels, packed
from kbfleet.errors import KbfleetError
from kbfleet.util.digests import digest_folder, digest_of
from kbvault import embedding
from kbvault.embedding.model_card import EXTRA_HINT, is_folder_name
from kbvault.errors import VaultError

RUNTIME = Path(embedding.__file__).parent  # the code that runs a model, and the lock file of its wheels
_TRIAL = """#!/usr/bin/python3 -IS
import os, pathlib, sys
here = pathlib.Path(__file__).parent
sys.path += [os.path.realpath("/opt/kbvault/current/lib"), str(here / "lib")]
from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import read_card
Encoder(here / "model", read_card(here / "model")).query("a trial")
"""


def model_digest(model: str) -> str:
    """Digest a model without fetching it. A hub name stands for what was first fetched under it."""
    source = digest_folder(Path(model)) if is_folder_name(model) else model
    return digest_of(source, digest_folder(RUNTIME))


def build(model: str, python: str, machine: str) -> Path:
    name = f"{model_digest(model)}-py{python}-{machine}"
    return packed("search-models", name, partial(_fill, model, python, machine))


def _fill(model: str, python: str, machine: str, tree: Path) -> None:
    try:
        from kbvault.embedding.prepare import prepare

        prepare(model, tree / "model")
    except ImportError as error:
        raise KbfleetError(f"`search: hybrid` needs {error.name} on this computer.", EXTRA_HINT) from None
    except VaultError as error:
        raise KbfleetError(str(error)) from None
    install_wheels(tree / "lib", python, machine, RUNTIME / "requirements.lock")
    for tests in list((tree / "lib" / "numpy").rglob("tests")):
        shutil.rmtree(tests, ignore_errors=True)
    add_scripts(tree, {"trial": _TRIAL})
