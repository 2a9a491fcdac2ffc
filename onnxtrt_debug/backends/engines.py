"""Runs an engine in a worker, with NumPy arrays in and out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper

from onnxtrt_debug.backends import health
from onnxtrt_debug.backends.oracle import Complaint, Verdict
from onnxtrt_debug.backends.worker.builder import model_name
from onnxtrt_debug.backends.worker.protocol import Message
from onnxtrt_debug.backends.worker_process import Lost, Worker
from onnxtrt_debug.backends.workers import Workers
from onnxtrt_debug.errors import UnavailableError
from onnxtrt_debug.graph.io.weights import Array
from onnxtrt_debug.graph.values import Values

T = TypeVar("T")

_ONNX_NAMES = {"HALF": "FLOAT16", "BF16": "BFLOAT16", "FP8": "FLOAT8E4M3FN"}


class RunFailed(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


class OutsideProfile(Exception):
    """The inputs fit none of the engine's profiles."""


class DoesNotFit(OutsideProfile):
    """The engine cannot be given a sample, as where TensorRT 8 takes INT32 for an INT64 that is too large."""


@dataclass
class Engines:
    workers: Workers
    cuda: str = "cuda-bindings"
    alone: bool = True  # keep only one engine on the GPU at a time
    without_tf32: bool = False  # for engines that were built so
    version_compatible: bool = False  # likewise; such an engine holds code that runs on the host

    @cached_property
    def why_not(self) -> str | None:
        """Why no engine can run on this machine, or None if they can."""
        if self.workers.features.gpu is None:
            return "no GPU"
        with self.workers.borrowed(self.without_tf32) as worker:
            return self._check(worker)

    def describe(self, engine: Path) -> Message:
        """The engine's `tensors` and `layers`."""
        return self._believed(lambda worker: self._load(worker, engine))

    def run(self, engine: Path, feeds: Values, repeats: int = 0) -> tuple[Values, float | None]:
        """The outputs, and with `repeats` the median latency in milliseconds.

        Raises RunFailed if the engine is to blame for a failure, and UnavailableError if the machine is.
        """
        return self._believed(lambda worker: self._run(worker, engine, feeds, repeats))

    def failure_with_filled_heap(self, engine: Path, feeds: Values, malloc_perturb: int) -> Verdict | None:
        """How one run fails in a new process with that MALLOC_PERTURB_, or None if it runs."""
        with self.workers.borrowed(self.without_tf32, fresh=True, malloc_perturb=malloc_perturb) as worker:
            try:
                self._run(worker, engine, feeds, repeats=0)
            except RunFailed as failure:
                return failure.verdict
            finally:
                worker.close()
        return None

    def _believed(self, attempt: Callable[[Worker], T]) -> T:
        """The first failure of each kind must come again in a fresh worker, in which a trivial engine loads."""
        try:
            with self.workers.borrowed(self.without_tf32) as worker:
                return attempt(worker)
        except RunFailed as failure:
            kind = health.kind_to_repeat(failure.verdict, set)
            if kind in self.workers.repeated:
                raise
            first = failure
        with self.workers.borrowed(self.without_tf32, fresh=True) as worker:
            if why_not := self._check(worker):
                raise UnavailableError(f"Engines no longer run here, so no node is blamed: {why_not}")
            self.workers.repeated.add(kind)
            if first.verdict.failure == "hang":
                raise first
            result = attempt(worker)
        self.workers.repeated.discard(kind)
        self.workers.unrepeated.append(first.verdict.message)
        return result

    def _check(self, worker: Worker) -> str | None:
        """Why a trivial engine does not load, or None if it does."""
        try:
            self.workers.call(worker, {"op": "gpu", "cuda": self.cuda}, self.workers.temporary(".log"))
        except (UnavailableError, Lost) as error:
            return str(error)
        return None

    def _run(self, worker: Worker, engine: Path, feeds: Values, repeats: int) -> tuple[Values, float | None]:
        tensors = self._load(worker, engine)["tensors"]
        for tensor in tensors:
            if tensor["format"] != "LINEAR":
                raise DoesNotFit(f"the engine lays out '{tensor['name']}' as {tensor['format']}, and not linearly")
        inputs = [tensor for tensor in tensors if tensor["input"]]
        arrays = {}
        for tensor in inputs:
            name = tensor["name"]
            arrays[name] = as_input(name, feeds[model_name(name, feeds)], tensor["dtype"])
        request = {
            "op": "run",
            "engine": str(engine),
            "profile": _fitting_profile(inputs, arrays),
            "inputs": [{"name": name, "shape": array.shape} for name, array in arrays.items()],
            "repeats": repeats,
        }
        answer, blobs = self._call(worker, request, [array.tobytes() for array in arrays.values()])
        types = {tensor["name"]: tensor["dtype"] for tensor in tensors}
        outputs = {}
        for output, blob in zip(answer["outputs"], blobs, strict=True):
            name = output["name"]
            outputs[name] = np.frombuffer(blob, _dtype(types[name])).reshape(output["shape"]).copy()
        return outputs, answer["latency_ms"]

    def _load(self, worker: Worker, engine: Path) -> Message:
        path = str(engine)
        if path not in worker.loaded:
            if self.alone:
                worker.loaded.clear()
            request = {"op": "load", "engine": path, "alone": self.alone, "version_compatible": self.version_compatible}
            worker.loaded[path], _ = self._call(worker, request, [])
        return worker.loaded[path]

    def _call(self, worker: Worker, request: Message, blobs: list[bytes]) -> tuple[Message, list[bytes]]:
        log = self.workers.temporary(".log")
        try:
            answer, results = self.workers.call(worker, {**request, "cuda": self.cuda}, log, blobs)
        except Lost as lost:
            verdict = Verdict("run", lost.failure, [Complaint(str(lost))], log=str(log))
        else:
            if not answer["failed"]:
                return answer, results
            verdict = Verdict("run", "rejected", [Complaint(**error) for error in answer["errors"]], log=str(log))
        found = health.trouble_behind(verdict, worker.spare_memory, has_gpu=True)
        if found or request["op"] != "load" or health.may_have_spoilt_cuda(verdict):
            worker.close()  # a CUDA error spoils the whole process
        if found:
            raise health.error_for(found, self.workers)
        raise RunFailed(verdict)


def as_input(name: str, value: Any, engine_type: str) -> Array:
    """A value in the type that the engine takes. Floats are rounded; integers must be kept exactly."""
    given = np.asarray(value)
    with np.errstate(all="ignore"):
        array = given.astype(_dtype(engine_type), copy=False)
    if array is not given and array.dtype.kind in "iub":
        lost = given[array != given]
        if lost.size:
            raise DoesNotFit(f"'{name}' holds {lost[0]}, and the engine takes it as {engine_type}")
    return array


def _dtype(name: str) -> np.dtype[Any]:
    name = _ONNX_NAMES.get(name, name)
    if name in ("INT4", "FP4", "E8M0"):
        raise UnavailableError(f"The engine has an input or output of type {name}, which cannot be compared.")
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))


def _fitting_profile(inputs: list[Message], arrays: Values) -> int:
    """The index of the engine's first profile that holds these inputs."""
    for tensor in inputs:
        shape, fixed = list(arrays[tensor["name"]].shape), tensor["shape"]
        if len(shape) != len(fixed) or any(want not in (-1, size) for want, size in zip(fixed, shape, strict=True)):
            raise OutsideProfile(f"'{tensor['name']}' has shape {shape}, and the engine takes {fixed}")
    dynamic = [tensor for tensor in inputs if tensor["ranges"]]
    if not dynamic:
        return 0
    for index in range(len(dynamic[0]["ranges"])):
        problems = [_outside(tensor, arrays[tensor["name"]], tensor["ranges"][index]) for tensor in dynamic]
        if not any(problems):
            return index
    raise OutsideProfile(next(filter(None, problems)))


def _outside(tensor: Message, array: Array, ends: list[list[int]]) -> str | None:
    """How an input lies outside its range, or None if it lies within."""
    if not ends:
        return None
    low, _, high = ends
    sizes = array.ravel().tolist() if tensor["by_value"] else list(array.shape)
    if all(least <= size <= most for least, size, most in zip(low, sizes, high, strict=False)):
        return None
    return f"'{tensor['name']}' is {sizes}, outside the profile's {low} to {high}"
