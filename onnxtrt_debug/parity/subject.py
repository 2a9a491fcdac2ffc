"""What is compared with the reference: an engine that is built for each piece."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from onnx import ModelProto

from onnxtrt_debug.backends.engines import Engines, RunFailed
from onnxtrt_debug.backends.oracle import Verdict, ask
from onnxtrt_debug.backends.tensorrt import TensorRT
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.io.weights import Array
from onnxtrt_debug.graph.samples import MAX_SHAPE_VALUES, spanning
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.types.ranges import Range, Ranges
from onnxtrt_debug.graph.values import Values
from onnxtrt_debug.parity.uninitialized import MemoryCheck

Run = Callable[[Values], Values]


class Subject(Protocol):
    """What is under test."""

    @property
    def precision(self) -> str | None: ...

    @property
    def picks_precisions(self) -> bool:
        """Whether it chooses the nodes that get the lower precision, and can choose others in the next build."""

    def judged(self, piece: Piece) -> ModelProto: ...

    def start(self, piece: Piece, samples: list[Values]) -> tuple[Run, Verdict]:
        """Builds the piece for these samples, and gives that verdict too. This and the runs raise RunFailed."""

    def in_float32(self, tensors: frozenset[str]) -> "Subject":
        """The same, but the nodes that make these tensors compute in float32."""

    def by_flags_alone(self, precision: str) -> "Subject":
        """The same under this precision's flag, where only what trtexec can be told holds nodes in float32."""

    def in_float16(self, tensors: frozenset[str]) -> "Subject":
        """The same, but it has no choice for the nodes that make these tensors. `in_float32` wins over this."""


@dataclass(frozen=True)
class BuiltEngine:
    """Builds each piece with TensorRT and runs it on the GPU."""

    builder: TensorRT
    engines: Engines
    # Set if the builder's profile is wider than the samples. A fault can depend on the profile, so an engine
    # for the samples' shapes alone would be no control for the one that failed.
    keeps_profile: bool = False

    @property
    def precision(self) -> str | None:
        return self.builder.settings.precision if self.builder.settings else None

    @property
    def picks_precisions(self) -> bool:
        return self.builder.picks_precisions

    def judged(self, piece: Piece) -> ModelProto:
        return self.builder.judged(piece)

    def by_flags_alone(self, precision: str) -> "BuiltEngine":
        assert self.builder.settings is not None
        settings = replace(self.builder.settings, precision=precision)
        return replace(self, builder=replace(self.builder, settings=settings, by_flags_alone=True))

    def in_float16(self, tensors: frozenset[str]) -> "BuiltEngine":
        return replace(self, builder=replace(self.builder, float16=tensors))

    def in_float32(self, tensors: frozenset[str]) -> "BuiltEngine":
        return replace(
            self, builder=replace(self.builder, float32=tensors), engines=replace(self.engines, without_tf32=True)
        )

    def start(self, piece: Piece, samples: list[Values]) -> tuple[Run, Verdict]:
        ranges = self.ranges_for(piece, samples)
        verdict = ask(
            replace(self.builder, ranges_of=lambda piece: [ranges], keep_engines=True, cache=None, memory={}), piece
        )
        if verdict.engine is None:
            raise RunFailed(verdict)
        engine = Path(verdict.engine)
        memory_check = MemoryCheck(self.engines, engine, piece.model)

        def run(feeds: Values) -> Values:
            memory_check.before_run(feeds)
            return self.engines.run(engine, feeds)[0]

        weakref.finalize(run, engine.unlink, missing_ok=True)  # a search builds hundreds
        return run, verdict

    def ranges_for(self, piece: Piece, samples: list[Values]) -> dict[str, Ranges]:
        """The profile that the piece is built with. Every sample lies within it."""
        spanned = {name: _spanned([np.asarray(sample[name]) for sample in samples]) for name in piece.inputs}
        if not self.keeps_profile or self.builder.ranges_of is None:
            return spanned
        dynamic = [value.name for value in piece.model.graph.input if infer.static_dims(value.type) is None]
        for profile in self.builder.ranges_of(piece):
            given = {name: profile.get(name, Ranges(None, None)) for name in spanned}
            if all(_holds(given[name].shape, spanned[name].shape) for name in spanned if name in dynamic):
                return {name: _wider(given[name], spanned[name]) for name in spanned}
        return spanned


def _spanned(arrays: list[Array]) -> Ranges:
    by_value = all(a.dtype.kind == "i" and a.size == arrays[0].size <= MAX_SHAPE_VALUES for a in arrays)
    values = spanning([a.ravel().tolist() for a in arrays], arrays[0].ravel().tolist()) if by_value else None
    return Ranges(spanning([list(a.shape) for a in arrays], list(arrays[0].shape)), values)


def _wider(given: Ranges, spanned: Ranges) -> Ranges:
    return Ranges(
        given.shape if _holds(given.shape, spanned.shape) else spanned.shape,
        given.values if _holds(given.values, spanned.values) else spanned.values,
    )


def _holds(outer: Range | None, inner: Range | None) -> bool:
    if outer is None or inner is None or len(outer["min"]) != len(inner["min"]):
        return False
    ends = zip(outer["min"], inner["min"], inner["max"], outer["max"], strict=True)
    return all(least <= low and high <= most for least, low, high, most in ends)
