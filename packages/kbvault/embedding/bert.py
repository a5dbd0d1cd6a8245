"""An ONNX graph with 8-bit weights, built from the safetensors file of a BERT encoder.

Nearly every sentence model publishes such a file, and fewer an ONNX one. Eight bits make it a quarter of
the size to ship and to hold. The graph takes one text, so it needs no attention mask.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

_OPSET, _IR_VERSION = 20, 9
# One bit less for products: without VNNI, x86 adds two of them in 16 bits, which must not overflow.
_TABLE_RANGE, _PRODUCT_RANGE = 127, 63


def can_convert(config: Mapping[str, Any]) -> bool:
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type")
    return kind in (("bert", "gelu", "absolute"), ("bert", "gelu", None))


def convert(weights: Path, config: Mapping[str, Any], destination: Path) -> None:
    with safe_open(weights, framework="numpy") as tensors:
        builder = _Builder(tensors, config)
        hidden = builder.embeddings("input_ids")
        for layer in range(config["num_hidden_layers"]):
            hidden = builder.layer(hidden, f"encoder.layer.{layer}")
    graph = helper.make_graph(
        builder.nodes,
        "bert",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
        [helper.make_tensor_value_info(hidden, TensorProto.FLOAT, [1, "tokens", config["hidden_size"]])],
        builder.constants,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), destination)


def _quantised(rows: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers, and the scale of each row."""
    scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / largest
    scaled = rows / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales.astype(np.float32)


class _Builder:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, tensors: Any, config: Mapping[str, Any]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._tensors, self._config = tensors, config
        self._prefix = "bert." if any(name.startswith("bert.") for name in list(tensors.keys())) else ""

    def embeddings(self, ids: str) -> str:
        table, scales = _quantised(self._weight("embeddings.word_embeddings.weight"), _TABLE_RANGE)
        words = self._node("Cast", self._node("Gather", table, ids), to=TensorProto.FLOAT)
        words = self._node("Mul", words, self._node("Gather", scales[:, None], ids))
        places = self._weight("embeddings.position_embeddings.weight")
        places = places + self._weight("embeddings.token_type_embeddings.weight")[0]
        used = self._node("Slice", places, np.array([0], np.int64), self._node("Shape", ids, start=1))
        return self._normalised(words, used, "embeddings")

    def layer(self, hidden: str, name: str) -> str:
        attended = self._dense(
            self._attention(hidden, f"{name}.attention.self"), f"{name}.attention.output.dense"
        )
        hidden = self._normalised(attended, hidden, f"{name}.attention.output")
        widened = self._node("Gelu", self._dense(hidden, f"{name}.intermediate.dense"))
        return self._normalised(self._dense(widened, f"{name}.output.dense"), hidden, f"{name}.output")

    def _attention(self, hidden: str, name: str) -> str:
        width, heads = self._config["hidden_size"], self._config["num_attention_heads"]

        def by_head(part: str, order: list[int]) -> str:
            shape = np.array([1, -1, heads, width // heads], np.int64)
            split = self._node("Reshape", self._dense(hidden, f"{name}.{part}"), shape)
            return self._node("Transpose", split, perm=order)

        scores = self._node("MatMul", by_head("query", [0, 2, 1, 3]), by_head("key", [0, 2, 3, 1]))
        scores = self._node("Mul", scores, np.array((width // heads) ** -0.5, np.float32))
        mixed = self._node("MatMul", self._node("Softmax", scores), by_head("value", [0, 2, 1, 3]))
        joined = self._node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self._node("Reshape", joined, np.array([1, -1, width], np.int64))

    def _dense(self, source: str, name: str) -> str:
        weights, scales = _quantised(self._weight(f"{name}.weight"), _PRODUCT_RANGE)
        whole, scale, zero = outputs = [f"{name}.{part}" for part in ("whole", "scale", "zero")]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [source], outputs))
        product = self._node(
            "Cast", self._node("MatMulInteger", whole, weights.T, zero), to=TensorProto.FLOAT
        )
        scaled = self._node("Mul", product, self._node("Mul", scale, scales))
        return self._node("Add", scaled, self._weight(f"{name}.bias"))

    def _normalised(self, first: str, second: str, name: str) -> str:
        gain, bias = self._weight(f"{name}.LayerNorm.weight"), self._weight(f"{name}.LayerNorm.bias")
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        return self._node("LayerNormalization", self._node("Add", first, second), gain, bias, epsilon=epsilon)

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._tensors.get_tensor(self._prefix + name), np.float32)

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
