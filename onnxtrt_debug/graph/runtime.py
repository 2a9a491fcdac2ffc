"""onnxruntime, set up as a reference: no rewriting of the graph, and repeatable random nodes."""

import contextlib
import functools
import math
import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onnxtrt_debug.graph import hazards, ops, walk, weights

Values = dict[str, Any]  # arrays by tensor name; a sequence is a list of them

_NEWEST_IR = 10  # newer versions add types, and nothing that an older onnxruntime would misread


class CannotRun(Exception):
    """onnxruntime refuses the model or the inputs."""


@functools.cache
def memory_limit() -> int:
    """The bytes that onnxruntime's tensors may take together: half of what this process can have."""
    if sys.platform == "win32":
        return 16 << 30
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0) // 2


def check_size(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """Refuses to make a tensor that is too large. Several samples are held at once, and compared in float64."""
    size = math.prod(filter(None, shape)) * (64 if dtype.kind == "O" else max(dtype.itemsize, 4))
    if len(shape) > 32 or size > memory_limit() // 16:
        raise CannotRun(f"a sample of '{name}' with shape {list(shape)} is too large")


@functools.cache
def _onnxruntime() -> Any:
    """The library, with one bounded arena for all of our sessions."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would also leave a file in the temporary folder
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    with contextlib.suppress(RuntimeError):  # the program that calls us has an arena of its own
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg(memory_limit(), 0, -1, -1))
    return ort


class Session:
    def __init__(self, model: ModelProto, folder: Path) -> None:
        onnxruntime = _onnxruntime()
        self._exhausted: tuple[float, str] = (math.inf, "")  # the size of feeds that met a limit, and how
        self._run_options = onnxruntime.RunOptions()
        self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        for sparse in model.graph.sparse_initializer:  # it makes them dense, outside the arena
            if math.prod(sparse.dims) * weights.bits(sparse.values.data_type) // 8 > memory_limit() // 2:
                raise CannotRun(f"the sparse tensor '{sparse.values.name}' is too large")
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
        size = sum(getattr(feeds[name], "size", 0) for name in self.inputs)
        if size >= self._exhausted[0]:  # it takes long to meet a limit, so once is enough
            raise CannotRun(self._exhausted[1])
        try:
            results = self._session.run(None, {name: feeds[name] for name in self.inputs}, self._run_options)
        except Exception as error:
            if limit := _limit_met(error):
                self._exhausted = (size, limit)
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
    present = set()
    for node in walk.every_node(model):
        present.add(node.op_type)
        if reason := hazards.out_of_bounds(node):
            raise CannotRun(f"<{next(filter(None, node.output), '')}>: {reason}")
        if node.op_type in ops.RANDOM | {"Dropout"} and walk.attribute(node, "seed") is None and node.output:
            seed = zlib.crc32(node.output[0].encode()) % 65536
            if node.op_type != "Dropout":
                node.attribute.append(helper.make_attribute("seed", float(seed)))
            elif len(node.input) > 2:
                node.attribute.append(helper.make_attribute("seed", seed))
    if reason := hazards.defuse(model, present):
        raise CannotRun(reason)
    for node in model.graph.node:
        node.ClearField("name")  # it refuses names that repeat
        node.name = f"<{walk.label(node)}>"
    serialized: bytes = model.SerializeToString()
    return serialized


def failing_tensor(error: CannotRun, made: Mapping[str, int]) -> str | None:
    """The first output of the top-level node that an error names."""
    return next((name for name in re.findall(r"<([^<>]+)>", str(error)) if name in made), None)


def _limit_met(error: Exception) -> str | None:
    where = "".join(f" at {node}" for node in re.findall("<[^<>]+>", str(error))[:1])
    if hazards.STEP_GUARD in str(error):
        return f"a Loop takes more than {hazards.MAX_STEPS:,} steps{where}"
    if "Available memory of" in str(error):
        return f"its tensors need more than {memory_limit() >> 20:,} MiB{where}"
    return None


def _brief(error: Exception) -> str:
    if limit := _limit_met(error):
        return limit
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"/onnxruntime_src/\S+ ", "", text).split())[:400]


def dtype_of(elem_type: int) -> np.dtype[Any]:
    known = elem_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(elem_type if known else TensorProto.FLOAT)
