"""Running a piece against the reference, as an oracle for the search."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from onnx import ModelProto

from onnxtrt_debug.backends.engines import Engines, OutsideProfile, RunFailed
from onnxtrt_debug.backends.oracle import Complaint, Verdict, ask
from onnxtrt_debug.backends.tensorrt import TensorRT
from onnxtrt_debug.graph import infer
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.ranges import Ranges
from onnxtrt_debug.graph.runtime import CannotRun, Session, Values
from onnxtrt_debug.graph.samples import MAX_SHAPE_VALUES, spanning
from onnxtrt_debug.parity import rounding
from onnxtrt_debug.parity.compare import TOLERANCES, Tolerance, differences, in_words, precision_of, summed_up
from onnxtrt_debug.parity.truth import Truth, in_float32
from onnxtrt_debug.report import Difference, Parity, Profile

Run = Callable[[Values], Values]


class Subject(Protocol):
    """What is under test."""

    @property
    def precision(self) -> str | None: ...

    def judged(self, piece: Piece) -> ModelProto: ...

    def start(self, piece: Piece, samples: list[Values]) -> tuple[Run, Profile]:
        """Makes the piece ready for these samples. This and the runs raise RunFailed."""

    def in_float32(self, tensors: frozenset[str]) -> "Subject":
        """The same, but the nodes that make these tensors compute in float32."""


@dataclass(frozen=True)
class BuiltEngine:
    """Builds each piece with TensorRT and runs it on the GPU."""

    builder: TensorRT
    engines: Engines

    @property
    def precision(self) -> str | None:
        return self.builder.settings.precision if self.builder.settings else None

    def judged(self, piece: Piece) -> ModelProto:
        return self.builder.judged(piece)

    def in_float32(self, tensors: frozenset[str]) -> "BuiltEngine":
        settings = self.builder.settings and replace(self.builder.settings, by_casting=True)
        return replace(self, builder=replace(self.builder, float32=tensors, settings=settings))

    def start(self, piece: Piece, samples: list[Values]) -> tuple[Run, Profile]:
        ranges = {}
        for name in piece.inputs:
            arrays = [np.asarray(sample[name]) for sample in samples]
            by_value = all(a.dtype.kind == "i" and a.size == arrays[0].size <= MAX_SHAPE_VALUES for a in arrays)
            values = spanning([a.ravel().tolist() for a in arrays], arrays[0].ravel().tolist()) if by_value else None
            ranges[name] = Ranges(spanning([list(a.shape) for a in arrays], list(arrays[0].shape)), values)
        verdict = ask(
            replace(self.builder, ranges_of=lambda piece: [ranges], keep_engines=True, cache=None, memory={}), piece
        )
        if verdict.engine is None:
            raise RunFailed(verdict)
        engine = Path(verdict.engine)

        def run(feeds: Values) -> Values:
            return self.engines.run(engine, feeds)[0]

        weakref.finalize(run, engine.unlink, missing_ok=True)  # a search builds hundreds
        return run, verdict.profile


@dataclass
class Outcome:
    verdict: Verdict
    parity: Parity | None = None
    sample: Values | None = None  # the inputs that showed the failure
    outside: list[str] = field(default_factory=list)  # why samples did not fit the engine


@dataclass
class ParityOracle:
    truth: Truth
    subject: Subject
    rtol: float | None = None
    atol: float | None = None
    jobs: int = 1  # probes share the one GPU
    outcomes: dict[bytes, Outcome] = field(default_factory=dict)

    def judged(self, piece: Piece) -> ModelProto:
        return self.subject.judged(piece)

    def prepare(self, piece: Piece) -> Callable[[bool], Verdict]:
        return lambda again: self.outcome(piece, again).verdict

    def outcome(self, piece: Piece, again: bool = False) -> Outcome:
        if again or piece.data not in self.outcomes:
            self.outcomes[piece.data] = self.compare(piece)
        return self.outcomes[piece.data]

    def tolerance(self, piece: Piece) -> Tolerance:
        return TOLERANCES[precision_of(piece.model, self.subject.precision)].overridden(self.rtol, self.atol)

    def compare(self, piece: Piece, run: Run | None = None, samples: list[Values] | None = None) -> Outcome:
        """Runs the piece, or the given engine of it, on its true inputs."""
        samples = samples or self.truth.of([*piece.inputs, *piece.outputs])
        found: list[list[Difference]] = []
        outcome = Outcome(Verdict("run"))
        profile: Profile = {}
        sample = samples[0]
        try:
            if run is None:
                run, profile = self.subject.start(piece, samples)
            for sample in samples:
                try:
                    found.append(self._differences(piece, run(sample), sample))
                except OutsideProfile as error:
                    outcome.outside.append(str(error))
                    continue
                bad = [difference for difference in found[-1] if difference.status == "mismatch"]
                if bad and outcome.verdict.passed:
                    cause = "wrong-shape" if bad[0].shape != bad[0].expected_shape else "wrong-values"
                    outcome.verdict = Verdict("run", "mismatch", [Complaint(in_words(bad[0]) + ".")], cause)
                    outcome.sample = {name: sample[name] for name in piece.inputs}
        except RunFailed as failure:
            outcome.verdict, outcome.sample = failure.verdict, {name: sample[name] for name in piece.inputs}
        outcome.verdict.profiles = outcome.verdict.profiles or [profile]
        outcome.parity = summed_up(found)
        outcome.parity.passed = outcome.verdict.passed
        return outcome

    def _differences(self, piece: Piece, got: Values, sample: Values) -> list[Difference]:
        graph, tolerance = self.truth.graph, self.tolerance(piece)
        found = differences(got, sample, [name for name in piece.outputs if name in got], tolerance)
        random = graph.random_tensors(piece.nodes)
        for difference in found:
            if difference.status == "mismatch" and difference.output in random:
                difference.status = "random"
        bad = [difference for difference in found if difference.status == "mismatch"]
        if bad and self._is_rounding(piece, got, sample, [difference.output for difference in bad]):
            for difference in bad:
                difference.status = "rounding"
        return found

    def _is_rounding(self, piece: Piece, got: Values, sample: Values, names: list[str]) -> bool:
        graph = self.truth.graph
        full = precision_of(piece.model, self.subject.precision) in ("fp32", "tf32")
        model = in_float32(piece.model, graph)
        if not rounding.explains(model, graph.folder, sample, got, names, self.tolerance(piece), in_products=full):
            return False
        return self._passes_with_true_steps(piece, model, sample)

    def _passes_with_true_steps(self, piece: Piece, model: ModelProto, sample: Values) -> bool:
        """Noise can also hide a fault. So each step gets its true input, and all that lies between must agree."""
        inner = Graph(model, self.truth.graph.folder)
        sizing = inner.sizing()
        spots = [(n, i) for n, i in rounding.step_inputs(inner, infer.infer(inner)) if n not in sizing]
        tensors = list(dict.fromkeys(name for n, i in spots if (name := inner.nodes[n].input[i]) in inner.producer))
        if not tensors:
            return True
        watched, severed = ModelProto(), ModelProto()
        watched.CopyFrom(model)
        severed.CopyFrom(piece.model)
        for name in (name for name in tensors if name not in piece.outputs):
            watched.graph.output.add(name=name)
            severed.graph.output.add(name=name, type=self.truth.edges.input_type(name))
        try:
            true = {**sample, **Session(watched, inner.folder).run(sample)}
        except CannotRun:
            return True
        stand_ins = {name: inner.fresh_name(f"{name}.true") for name in tensors}
        for name, stand_in in stand_ins.items():
            true[stand_in] = true[name]
            severed.graph.input.add(name=stand_in, type=self.truth.edges.input_type(name))
        steps = {(inner.makes[n], i) for n, i in spots}
        for node in severed.graph.node:
            for i, name in enumerate(node.input):
                if (tuple(filter(None, node.output)), i) in steps and name in stand_ins:
                    node.input[i] = stand_ins[name]
        outputs = tuple(value.name for value in severed.graph.output)
        try:
            run, _ = self.subject.start(
                Piece(piece.nodes, (*piece.inputs, *stand_ins.values()), outputs, severed), [true]
            )
            got = run(true)
        except (RunFailed, OutsideProfile):
            return True
        tolerance = self.tolerance(piece)
        off = [d.output for d in differences(got, true, outputs, tolerance) if d.status == "mismatch"]
        exact = (
            replace(tolerance, noise=min(tolerance.noise, TOLERANCES["fp32"].noise))
            if model is piece.model and self.subject.precision in (None, "fp32", "tf32")
            else tolerance
        )
        return not off or rounding.explains(
            in_float32(severed, inner), inner.folder, true, got, off, exact, in_products=False
        )
