"""The true value of any tensor: what onnxruntime computes for it, in float32, from the model's sample inputs."""

import copy
from collections.abc import Iterable

import numpy as np
from onnx import ModelProto, TensorProto

from onnxtrt_debug.graph import precision
from onnxtrt_debug.graph.cut import cut
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.graph.values import CannotRun, Values
from onnxtrt_debug.reference.session import Session


class TrueValues:
    def __init__(self, graph: Graph, types: TensorTypes, samples: Iterable[Values]) -> None:
        """Keeps the samples that the model runs on; `refused` says why it does not run on the others."""
        self.graph = graph
        self.types = types
        self.samples: list[Values] = []
        self.refused: list[str] = []
        self._peaks: dict[str, float] = {}  # those that are known, over these samples
        session = self._session(graph.outputs)
        for sample in samples:
            try:
                session.run(wide(sample))
                self.samples.append(sample)
            except CannotRun as error:
                self.refused.append(str(error))
        if not self.samples:
            raise CannotRun(next(iter(self.refused), "there is no sample"))

    def _session(self, names: Iterable[str]) -> Session:
        graph = self.graph
        computed = [name for name in dict.fromkeys(names) if name not in graph.inputs] or list(graph.outputs)
        piece = cut(graph, graph.upstream(computed), computed, self.types.input_type, lambda name: None)
        return Session(in_float32(piece.model, graph), graph.folder)

    def at_shapes_of(self, position: int) -> "TrueValues":
        """The same, with only the samples whose inputs have the shapes of the one at this position."""
        shapes = shapes_of(self.samples[position])
        return self._with_samples([each for each in self.samples if shapes_of(each) == shapes])

    def only(self, position: int) -> "TrueValues":
        """The same, with only the sample at this position."""
        return self._with_samples([self.samples[position]])

    def _with_samples(self, samples: list[Values]) -> "TrueValues":
        narrowed = copy.copy(self)
        narrowed.samples = samples
        narrowed._peaks = {}
        return narrowed

    def of(self, names: Iterable[str]) -> list[Values]:
        """For each sample, the model's inputs and these tensors."""
        session = self._session(names)
        return [{**wide(sample), **session.run(wide(sample))} for sample in self.samples]

    def peaks(self, names: list[str]) -> dict[str, float]:
        """The largest finite magnitude of each tensor."""
        unknown = [name for name in names if name not in self._peaks]
        if unknown:
            self._peaks.update(self._measured_peaks(unknown))
        return {name: self._peaks[name] for name in names}

    def _measured_peaks(self, names: list[str]) -> dict[str, float]:
        peaks = dict.fromkeys(names, 0.0)
        session = self._session(names)
        for sample in self.samples:
            for name, value in {**wide(sample), **session.run(wide(sample))}.items():
                if name in peaks and isinstance(value, np.ndarray) and value.dtype.kind == "f":
                    peaks[name] = max(peaks[name], float(np.abs(value[np.isfinite(value)]).max(initial=0)))
        return peaks


def shapes_of(values: Values) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def in_float32(model: ModelProto, graph: Graph) -> ModelProto:
    return precision.widened(model, graph.folder) if precision.low_types(model) else model


def wide(values: Values) -> Values:
    """Float16 and bfloat16 arrays as float32."""
    low = {TensorProto.DataType.Name(kind).lower() for kind in precision.LOW.values()}
    return {
        name: v.astype(np.float32) if isinstance(v, np.ndarray) and v.dtype.name in low else v
        for name, v in values.items()
    }
