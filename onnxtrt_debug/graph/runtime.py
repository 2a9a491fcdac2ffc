"""onnxruntime, set up as a reference: no rewriting of the graph, and repeatable random nodes."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onnxtrt_debug.graph import ops, walk

Values = dict[str, Any]  # arrays by tensor name; a sequence is a list of them

_NEWEST_IR = 10  # newer versions add types, and nothing that an older onnxruntime would misread


class CannotRun(Exception):
    """onnxruntime refuses the model or the inputs."""


class Session:
    def __init__(self, model: ModelProto, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would also leave a file in the temporary folder
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        onnxruntime.set_default_logger_severity(4)
        try:
            self._session = onnxruntime.InferenceSession(
                _prepared(model), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its exception types share no base
            raise CannotRun(_brief(error)) from error
        self.inputs: list[str] = [value.name for value in self._session.get_inputs()]
        self.outputs: list[str] = [value.name for value in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Any]) -> Values:
        if missing := [name for name in self.inputs if name not in feeds]:
            raise CannotRun(f"there is no value for '{missing[0]}'")
        try:
            results = self._session.run(None, {name: feeds[name] for name in self.inputs})
        except Exception as error:
            raise CannotRun(_brief(error)) from error
        return dict(zip(self.outputs, results, strict=True))


def run_chain(models: Sequence[ModelProto], folder: Path, samples: Sequence[Values]) -> list[Values]:
    """For each sample, every tensor that passes into, between and out of the models."""
    tensors = [dict(sample) for sample in samples]
    for model in models:
        session = Session(model, folder)
        for known in tensors:
            known.update(session.run(known))
    return tensors


def _prepared(source: ModelProto) -> bytes:
    model = ModelProto()
    model.CopyFrom(source)
    model.ir_version = min(max(model.ir_version, 4), _NEWEST_IR)
    del model.graph.value_info[:]
    for value in model.graph.output:  # a wrong declaration is no reason not to run
        value.ClearField("type")
    for node in walk.every_node(model):
        if node.op_type in ops.RANDOM | {"Dropout"} and walk.attribute(node, "seed") is None and node.output:
            seed = zlib.crc32(node.output[0].encode()) % 65536
            if node.op_type != "Dropout":
                node.attribute.append(helper.make_attribute("seed", float(seed)))
            elif len(node.input) > 2:
                node.attribute.append(helper.make_attribute("seed", seed))
    for node in model.graph.node:
        node.ClearField("name")  # it refuses names that repeat
        node.name = f"<{walk.label(node)}>"
    serialized: bytes = model.SerializeToString()
    return serialized


def failing_tensor(error: CannotRun, made: Mapping[str, int]) -> str | None:
    """The first output of the top-level node that an error names."""
    return next((name for name in re.findall(r"<([^<>]+)>", str(error)) if name in made), None)


def _brief(error: Exception) -> str:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"/onnxruntime_src/\S+ ", "", text).split())[:400]


def dtype_of(elem_type: int) -> np.dtype[Any]:
    known = elem_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(elem_type if known else TensorProto.FLOAT)
