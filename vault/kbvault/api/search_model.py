"""What the provisioner needs to check the name of a search model, and to pack that model for VMs."""

from pathlib import Path

from kbvault.search import semantic
from kbvault.search.semantic.model_card import EXTRA_HINT, TOKENIZER, is_folder_name
from kbvault.search.semantic.sources import name_problem

__all__ = ["EXTRA_HINT", "RUNTIME", "TOKENIZER", "is_folder_name", "name_problem", "prepare_model"]

RUNTIME = Path(semantic.__file__).parent  # the code that runs a model, and the lock file of its wheels


def prepare_model(name: str, folder: Path) -> None:
    """Fetch a model, convert it and try it. Raises ImportError without the `hybrid` extra."""
    from kbvault.search.semantic.prepare import prepare

    prepare(name, folder)
