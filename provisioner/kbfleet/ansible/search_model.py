"""Packs a search model with the wheels that run it, so that VMs need neither a model hub nor a package index.

The kb_search_model role runs this on the controller: python -m kbfleet.ansible.search_model 3.13 x86_64 MODEL
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from kbfleet.ansible.archives import install_wheels, packed, target_parser
from kbfleet.errors import KbfleetError
from kbfleet.util.digests import digest_folder, digest_of
from kbvault import embedding
from kbvault.embedding.model_card import EXTRA_HINT, is_folder_name
from kbvault.errors import VaultError

RUNTIME = Path(embedding.__file__).parent  # the code that runs a model, and the lock file of its wheels


def release_of(model: str, python: str) -> str:
    """Name the release of a model without fetching it.

    A hub name stands for what was first fetched under it.
    """
    source = digest_folder(Path(model)) if is_folder_name(model) else model
    return f"{digest_of(source, digest_folder(RUNTIME))}-py{python}"


def build(model: str, python: str, machine: str) -> Path:
    name = f"{release_of(model, python)}-{machine}"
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


def main() -> None:
    parser = target_parser(__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--unless", metavar="RELEASE", help="make no archive if this is the wanted release")
    options = parser.parse_args()
    try:
        answer = {"release": release_of(options.model, options.python)}
        if answer["release"] != options.unless:
            answer["archive"] = str(build(options.model, options.python, options.machine))
    except (KbfleetError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
