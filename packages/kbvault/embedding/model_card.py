"""A prepared model: a folder with an ONNX graph, a tokenizer, and a card that says how to use them."""

import hashlib
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from kbvault.errors import Unavailable

FORMAT_VERSION = 1
GRAPH, TOKENIZER, CARD = "model.onnx", "tokenizer.json", "card.json"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SHIPPED = Path("/opt/kbsearch/current")  # where the provisioner puts `model` and `lib` on a VM
EXTRA_HINT = 'Run `pip install ".[hybrid]"` in a checkout of kbfleet.'


@dataclass(frozen=True)
class ModelCard:
    name: str
    digest: str  # of all that decides the vectors
    pooling: str  # "mean" or "first"
    trained_tokens: int
    max_tokens: int
    query_prefix: str = ""
    passage_prefix: str = ""
    baseline: float = 0.0  # the usual cosine of two unrelated texts

    def save(self, folder: Path) -> None:
        (folder / CARD).write_text(json.dumps({"version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n")


def read_card(folder: Path) -> ModelCard:
    try:
        values = json.loads((folder / CARD).read_bytes())
        if values.pop("version") == FORMAT_VERSION:
            return ModelCard(**values)
    except FileNotFoundError:
        raise Unavailable("its model is not installed") from None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    raise Unavailable(f"the model in {folder} is damaged, or was prepared by another version of kb")


def is_folder_name(name: str) -> bool:
    """Check whether a name is a folder's, and not a hub model's.

    The spelling decides, so it means the same everywhere.
    """
    return name.startswith((".", "/", "~"))


def cached_folder(cache: str | Path, name: str) -> Path:
    return Path(cache, "models", hashlib.sha256(os.fsencode(name)).hexdigest()[:16])


def locate(cache: str, name: str) -> Path:
    """Find a prepared model's folder.

    A VM serves one workspace, so a model that was shipped to it is that workspace's.
    """
    shipped = SHIPPED.resolve()
    if not (shipped / "model").is_dir():
        return cached_folder(cache, name)
    if str(shipped / "lib") not in sys.path:
        sys.path.append(str(shipped / "lib"))
    return shipped / "model"
