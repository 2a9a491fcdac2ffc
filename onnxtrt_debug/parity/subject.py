"""What is compared with the reference: an engine that is built for each piece."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from onnx import ModelProto

from onnxtrt_debug.backends.engines import Engines, RunFailed
from onnxtrt_debug.backends.oracle import Verdict, ask
from onnxtrt_debug.backends.tensorrt import TensorRT
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.values import Values
from onnxtrt_debug.parity.profiles import profiles_for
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
        given = self.builder.ranges_of(piece) if self.keeps_profile and self.builder.ranges_of else []
        profiles = profiles_for(piece, samples, given)
        verdict = ask(
            replace(self.builder, ranges_of=lambda piece: profiles, keep_engines=True, cache=None, memory={}), piece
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
