"""From a published sentence model to a prepared one, which is tried before it is kept."""

import hashlib
import json
import shutil
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from kbvault.embedding import bert
from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import GRAPH, TOKENIZER, ModelCard, is_folder_name
from kbvault.embedding.sources import Source, source_of
from kbvault.errors import BadRequest, Unavailable, VaultError

MAX_WEIGHT_BYTES = 2_000_000_000  # what one ONNX file can hold
_READY_GRAPHS = ("onnx/model.onnx", "model.onnx")
_USUAL_TOKENS, _MOST_TOKENS = 256, 512
_UNRELATED = (
    "The backup job failed because the disk was full.",
    "She prefers short answers without a greeting.",
    "Knead the dough and let it rise for an hour.",
    "Les factures sont envoyées le premier lundi du mois.",
    "Migrating birds cross the strait in autumn.",
    "Rename the variable before merging the branch.",
)


def prepare(name: str, destination: Path) -> ModelCard:
    """Fetch a model, convert it and try it. `destination` is replaced only by a model that works."""
    source = source_of(name)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            folder = Path(scratch, "new")
            folder.mkdir()
            card = _build(name, source, folder)
            if destination.exists():
                destination.rename(Path(scratch, "old"))
            folder.rename(destination)
            return card
    except VaultError:
        raise
    except OSError as error:
        raise Unavailable(f"Could not prepare the model {name}: {error}. Fix that, and try again.") from None
    except Exception as error:  # each library has its own kind, straight from Exception
        raise _unusable(name, f"{type(error).__name__}: {str(error)[:200]}") from None


def _build(name: str, source: Source, folder: Path) -> ModelCard:
    tokenizer = source(TOKENIZER)
    if tokenizer is None:
        raise _unusable(name, f"it has no {TOKENIZER}")
    (folder / TOKENIZER).write_text(tokenizer.read_text(encoding="utf-8-sig"), encoding="utf-8")
    config = _settings(source, "config.json")
    if bert.can_convert(config) and (weights := source("model.safetensors")):
        bert.convert(_within_limit(name, weights), config, folder / GRAPH)
    elif graph := next(filter(None, map(source, _READY_GRAPHS)), None):
        shutil.copyfile(_within_limit(name, graph), folder / GRAPH)
    else:
        raise _unusable(name, f"it has neither BERT weights in model.safetensors nor {_READY_GRAPHS[0]}")
    card = _describe(name, source, config)
    encoder = Encoder(folder, card)
    encoder.passage("a " * card.max_tokens)  # the longest text must run too
    card = replace(card, digest=_digest(folder, card), baseline=_baseline(encoder))
    if not card.baseline < 0.99:
        raise _unusable(name, "it gives every text the same vector")
    card.save(folder)
    return card


def _describe(name: str, source: Source, config: dict[str, Any]) -> ModelCard:
    most = min(_MOST_TOKENS, config.get("max_position_embeddings", _MOST_TOKENS))
    trained = _settings(source, "sentence_bert_config.json").get("max_seq_length") or _USUAL_TOKENS
    pooling = _settings(source, "1_Pooling/config.json")
    takes_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
    prompts = _settings(source, "config_sentence_transformers.json").get("prompts") or {}
    if not prompts and "e5" in Path(name).name.lower().split("-"):
        prompts = {"query": "query: ", "passage": "passage: "}  # that family says so only in prose
    return ModelCard(
        name=Path(name).name if is_folder_name(name) else name,
        digest="",
        pooling="first" if takes_first else "mean",
        trained_tokens=min(trained, most),
        max_tokens=min(2 * trained, most),
        query_prefix=prompts.get("query", ""),
        passage_prefix=prompts.get("passage") or prompts.get("document", ""),
    )


def _settings(source: Source, file: str) -> dict[str, Any]:
    path = source(file)
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError):
        raise BadRequest(f"{path} is not a JSON object. Fetch the model again.") from None


def _within_limit(name: str, weights: Path) -> Path:
    if weights.stat().st_size > MAX_WEIGHT_BYTES:
        raise _unusable(name, f"{weights.name} is over {MAX_WEIGHT_BYTES // 10**9} GB")
    with weights.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise BadRequest(f"{weights} is only a Git LFS pointer. Run `git lfs pull` in that folder.")
    return weights


def _baseline(encoder: Encoder) -> float:
    """Some models give unrelated texts a cosine of 0, others of 0.7."""
    queries, passages = map(encoder.query, _UNRELATED), list(map(encoder.passage, _UNRELATED))
    cosines = [
        float(query @ passage)
        for row, query in enumerate(queries)
        for column, passage in enumerate(passages)
        if row != column
    ]
    return round(statistics.fmean(cosines), 2)


def _digest(folder: Path, card: ModelCard) -> str:
    digest = hashlib.sha256(repr(replace(card, name="")).encode())
    for name in (GRAPH, TOKENIZER):
        with open(folder / name, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def _unusable(name: str, reason: str) -> BadRequest:
    return BadRequest(f"The model {name} cannot be used: {reason}. Choose a sentence-transformers model.")
