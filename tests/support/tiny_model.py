"""A sentence model small enough to build in a test: a real BERT in which words of one topic lie together."""

import json

import numpy as np
from safetensors.numpy import save_file

TOPICS = [
    ["car", "automobile", "vehicle", "voiture"],
    ["password", "credential", "passphrase"],
    ["disk", "storage", "drive", "disque"],
    ["holiday", "vacation", "vacances"],
]
WIDTH, HEADS, POSITIONS, TOKENS = 64, 4, 64, 32
_SPECIAL = ["[UNK]", "[CLS]", "[SEP]"]
_BACKGROUND = ["backup", "answers", "dough", "factures", "birds", "variable"]
_FILLER = "job failed full she prefers short knead let rise les sont mois cross strait rename branch"
VOCABULARY = [*_SPECIAL, *(word for topic in TOPICS for word in topic), *_BACKGROUND, *_FILLER.split()]
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 2,
    "max_position_embeddings": POSITIONS,
}


def weights(noise=0.0, seed=0):
    """With no noise the layers change nothing, and an unknown word counts for nothing."""
    random = np.random.default_rng(seed)
    words = np.zeros((len(VOCABULARY), WIDTH))
    for number, topic in enumerate([*TOPICS, *([word] for word in _BACKGROUND)]):
        for word in topic:
            words[VOCABULARY.index(word), 2 * number : 2 * number + 2] = 1, -1
    tensors = {
        "embeddings.word_embeddings.weight": words,
        "embeddings.position_embeddings.weight": np.zeros((POSITIONS, WIDTH)),
        "embeddings.token_type_embeddings.weight": np.zeros((2, WIDTH)),
    }
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{number}" for number in range(CONFIG["num_hidden_layers"])):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        shapes = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
        shapes["attention.output.dense"] = (WIDTH, WIDTH)
        shapes |= {"intermediate.dense": (2 * WIDTH, WIDTH), "output.dense": (WIDTH, 2 * WIDTH)}
        for name, shape in shapes.items():
            tensors |= {f"{layer}.{name}.weight": np.zeros(shape), f"{layer}.{name}.bias": np.zeros(shape[0])}
    for name in norms:
        tensors |= {f"{name}.LayerNorm.weight": np.ones(WIDTH), f"{name}.LayerNorm.bias": np.zeros(WIDTH)}
    words += 10 * noise * random.standard_normal(words.shape)
    return {
        name: (values + noise * random.standard_normal(values.shape)).astype(np.float32)
        for name, values in tensors.items()
    }


def write_model(folder, tensors=None):
    """As sentence-transformers publishes one."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors or weights(), folder / "model.safetensors")
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(VOCABULARY)},
        },
    }
    files = {"tokenizer": tokenizer, "config": CONFIG, "sentence_bert_config": {"max_seq_length": TOKENS}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
