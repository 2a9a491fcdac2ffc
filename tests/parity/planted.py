"""A subject with known faults: onnxruntime, running a model in which errors are planted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from onnxtrt_debug.backends.oracle import Verdict
from onnxtrt_debug.graph import precision
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.reference.session import Session
from tests import kit


@dataclass(frozen=True)
class Planted:
    """Runs the nodes one by one, so that each result is really stored in its type, and spoils the chosen ones."""

    errors: dict = field(default_factory=dict)  # node name -> what becomes of its result
    precision: str | None = None
    float32: frozenset = frozenset()
    refuses: Callable = lambda model: None  # raises for a model that it cannot start on

    picks_precisions = False

    def judged(self, piece):
        model = piece.model
        for low in precision.low_types(model) if self.float32 else ():
            model = precision.with_wide_edges(precision.raised(Graph(model, Path()), low, self.float32), low, "xy")
        return precision.lowered(Graph(model, Path()), "fp16", self.float32) if self.precision else model

    def in_float32(self, tensors):
        return replace(self, float32=tensors)

    def start(self, piece, samples):
        model = self.judged(piece)
        self.refuses(model)

        def run(feeds):
            values = {
                **{t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer},
                **{value.name: as_declared(feeds[value.name], value) for value in model.graph.input},
            }
            for node in model.graph.node:
                kinds = {name: onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype) for name in node.input}
                inputs = [onnx.helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
                graph = onnx.helper.make_graph(
                    [node], "one", inputs, [onnx.ValueInfoProto(name=name) for name in node.output]
                )
                values.update(
                    Session(onnx.helper.make_model(graph, opset_imports=model.opset_import), Path()).run(values)
                )
                values[node.output[0]] = self.errors.get(node.name, lambda value: value)(values[node.output[0]])
            return {name: values[name] for name in piece.outputs}

        return run, Verdict("build")


def as_declared(array, value):
    with np.errstate(over="ignore"):
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def rounded(value):
    return value * np.float32(1 + 3e-4)


QUANTIZED = (
    "g (float[64,64] x) => (float[64,64] y) { a = Tanh(x)  q = QuantizeLinear(a, s, z) "
    " d = DequantizeLinear(q, s, z)  y = Neg(d) }"
)


def quantized():
    return kit.model(QUANTIZED, s=np.float32(0.05), z=np.int8(0))
