"""The default model's quick form for a CPU, in which nearly all products are of 8 bits.

It runs on ONNX Runtime, from a graph that is built here of the model's own weights. Each picture goes through
alone and on one thread, so its vector depends on nothing else, and no core waits for another.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Unless this is set before it loads, ONNX Runtime reports to its maker over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime
from numba import config
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from domain_cbir.features.adapters import Preprocessing, pooled
from domain_cbir.threads import shared_out

_LAYERS, _HEADS, _WIDTH, _PATCH, _EPSILON = 12, 6, 384, 14, 1e-6  # of DINOv2-small
_PICTURES_A_THREAD = 8
_STEPS_A_PICTURE = 1 << 30  # so many that even one picture repays waking a thread
_OWN_OPERATORS = "com.microsoft"  # those of ONNX Runtime, beyond the standard


class QuickNetwork:
    """The share `depth` of the model's layers, for square pictures. It is best given `batch` at once."""

    def __init__(self, weights: Path, preprocessing: Preprocessing, depth: float, side: int | None) -> None:
        self._preprocessing, self._side = preprocessing, side or preprocessing.size[0]
        self._grid, self.batch = self._side // _PATCH, _PICTURES_A_THREAD * config.NUMBA_NUM_THREADS
        graph = _Transformer(load_file(weights)).graph(math.ceil(depth * _LAYERS), self._grid)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # a failure is raised, and need not be printed too
        onnxruntime.disable_telemetry_events()  # for a program that had loaded it already
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def prepare(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Stretch uint8 RGB pictures to its size. The threads scale them later."""
        return self._preprocessing.fitted(pictures, self._side)

    def pooled_states(self, pictures: np.ndarray) -> np.ndarray:
        """Pool the last hidden states of each prepared picture."""
        return _each(lambda one: pooled(self._states(one)[None])[0], pictures)

    def patches(self, pictures: np.ndarray) -> np.ndarray:
        """Return the last hidden state of each patch, as (pictures, rows, columns, width)."""
        states = _each(lambda one: self._states(one)[1:], pictures)
        return states.reshape(len(pictures), self._grid, self._grid, _WIDTH)

    def _states(self, picture: np.ndarray) -> np.ndarray:
        """The states of the class token and of every patch."""
        squares = self._preprocessing.scaled(picture[None]).reshape(3, self._grid, _PATCH, self._grid, _PATCH)
        patches = squares.transpose(1, 3, 0, 2, 4).reshape(self._grid**2, -1)
        try:
            return self._session.run(None, {"patches": patches})[0]
        except Exception as error:  # its errors, as for lack of memory, have no base class of their own
            raise RuntimeError(str(error)) from error


def in_8_bits(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round (outputs, inputs) weights to int8, and return them with the scale of each output.

    A processor with AVX2 alone adds each two neighbouring products in 16 bits. Two neighbours together are
    therefore held to 128, so that their sum never saturates, and every processor adds the same integers.
    """
    pairs = weights[:, ::2] + weights[:, 1::2]
    scales = np.maximum(np.abs(weights).max(axis=1), np.abs(pairs).max(axis=1)) / 127
    return np.rint(weights / scales[:, None]).astype(np.int8), scales


def _each(compute: Callable[[np.ndarray], np.ndarray], pictures: np.ndarray) -> np.ndarray:
    pieces = shared_out(lambda some: list(map(compute, pictures[some])), len(pictures), _STEPS_A_PICTURE)
    return np.array([one for piece in pieces for one in piece])


class _Transformer:
    """Writes DINOv2 as an ONNX graph. Its methods add operators, and return the name of their result."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def graph(self, layers: int, grid: int) -> bytes:
        """Serialise the graph, whose input is the pixels of each patch of one picture."""
        states = self._tokens(grid)
        for layer in range(layers):
            # The first layer's values are so uneven that it alone would double the error.
            name, is_rounded = f"encoder.layer.{layer}", layer > 0
            states = self._add("Add", states, self._attention(states, name, is_rounded))
            states = self._add("Add", states, self._perceptron(states, name, is_rounded))
        states, value = self._normalised(states, "layernorm"), helper.make_tensor_value_info
        inputs = [value("patches", TensorProto.FLOAT, [grid**2, 3 * _PATCH**2])]
        outputs = [value(states, TensorProto.FLOAT, [1 + grid**2, _WIDTH])]
        graph = helper.make_graph(self._nodes, "dinov2", inputs, outputs, self._constants)
        operators = [helper.make_opsetid("", 18), helper.make_opsetid(_OWN_OPERATORS, 1)]
        return helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString()

    def _tokens(self, grid: int) -> str:
        weights, bias = self._linear("embeddings.patch_embeddings.projection")
        patches = self._product("patches", weights.reshape(_WIDTH, -1), bias, is_rounded=False)
        tokens = self._add("Concat", self._weights["embeddings.cls_token"][0], patches, axis=0)
        (codes,) = self._weights["embeddings.position_embeddings"]
        planes = codes[1:].T.reshape(_WIDTH, math.isqrt(len(codes) - 1), -1)
        fitted = [cv2.resize(one, (grid, grid), interpolation=cv2.INTER_CUBIC).ravel() for one in planes]
        return self._add("Add", tokens, np.vstack([codes[:1], np.transpose(fitted)]))

    def _attention(self, states: str, layer: str, is_rounded: bool) -> str:
        parts = [self._linear(f"{layer}.attention.attention.{part}") for part in ("query", "key", "value")]
        weights, bias = map(np.concatenate, zip(*parts, strict=True))
        joined = self._product(self._normalised(states, f"{layer}.norm1"), weights, bias, is_rounded=True)
        heads = self._add(
            "Transpose", self._reshaped(joined, -1, 3 * _HEADS, _WIDTH // _HEADS), perm=[1, 0, 2]
        )
        queries, keys, values = self._add_with_results(3, "Split", heads, num_outputs=3)
        scale = (_WIDTH / _HEADS) ** -0.5
        scores = self._add("FusedMatMul", queries, keys, transB=1, alpha=scale, domain=_OWN_OPERATORS)
        mixed = self._add("MatMul", self._add("Softmax", scores), values)
        mixed = self._add("Transpose", mixed, perm=[1, 0, 2])
        weights, bias = self._linear(f"{layer}.attention.output.dense", f"{layer}.layer_scale1")
        return self._product(self._reshaped(mixed, -1, _WIDTH), weights, bias, is_rounded)

    def _perceptron(self, states: str, layer: str, is_rounded: bool) -> str:
        normalised = self._normalised(states, f"{layer}.norm2")
        hidden = self._product(normalised, *self._linear(f"{layer}.mlp.fc1"), is_rounded)
        hidden = self._add("FastGelu", hidden, domain=_OWN_OPERATORS)
        weights, bias = self._linear(f"{layer}.mlp.fc2", f"{layer}.layer_scale2")
        # All tokens share the 256 levels, so those few that peak far above the others are scaled down first.
        peaks = self._add(
            "Max", self._add("ReduceMax", hidden, np.array([1], np.int64)), np.ones(1, np.float32)
        )
        levelled = self._product(self._add("Div", hidden, peaks), weights, np.zeros_like(bias), is_rounded)
        return self._add("Add", self._add("Mul", levelled, peaks), bias)

    def _product(self, values: str, weights: np.ndarray, bias: np.ndarray, is_rounded: bool) -> str:
        if not is_rounded:
            return self._add("Add", self._add("MatMul", values, weights.T), bias)
        levels, scales = in_8_bits(weights)
        zeros = np.zeros(len(levels), np.int8)
        return self._add(
            "DynamicQuantizeMatMul", values, levels.T, scales, zeros, bias, domain=_OWN_OPERATORS
        )

    def _linear(self, name: str, scale: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A part's weights and bias, with the `scale` that follows it multiplied in."""
        weights, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        if scale is None:
            return weights, bias
        factors = self._weights[f"{scale}.lambda1"]
        return weights * factors[:, None], bias * factors

    def _normalised(self, states: str, name: str) -> str:
        return self._add("LayerNormalization", states, *self._linear(name), epsilon=_EPSILON)

    def _reshaped(self, values: str, *shape: int) -> str:
        return self._add("Reshape", values, np.array(shape, np.int64))

    def _add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        return self._add_with_results(1, operator, *inputs, **attributes)[0]

    def _add_with_results(
        self, count: int, operator: str, *inputs: str | np.ndarray, **attributes: Any
    ) -> list[str]:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        results = [f"{operator} {len(self._nodes)}.{number}" for number in range(count)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def _constant(self, values: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(values, name := f"constant {len(self._constants)}"))
        return name
