"""Text to vectors, on one CPU thread."""

import os
from pathlib import Path

# Read as the libraries load. ONNX Runtime reports to its makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from kbvault.embedding.model_card import GRAPH, TOKENIZER, ModelCard

Vector = NDArray[np.float32]


class Encoder:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self.card = card
        tokenizers.set_max_threads(1)
        tokenizer = tokenizers.Tokenizer.from_file(folder / TOKENIZER)
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(card.max_tokens)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # the other cores are the agent's
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.log_severity_level = 4  # failures reach us as exceptions
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]

    def query(self, text: str) -> Vector:
        return self._encode(self.card.query_prefix + text)

    def passage(self, text: str) -> Vector:
        return self._encode(self.card.passage_prefix + text)

    def _encode(self, text: str) -> Vector:
        """One text at a time: on a CPU a batch gains nothing, and pays for its padding."""
        valid = text.encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(valid, encode_special_tokens=True).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        if vector.ndim == 2:
            vector = vector[0] if self.card.pooling == "first" else vector.mean(axis=0)
        return unit(vector)


def unit(vector: Vector) -> Vector:
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)
