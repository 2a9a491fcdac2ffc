"""TensorRT's parser and builder as an oracle: turns a piece into a question, and remembers the answers."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from onnx import ModelProto

from onnxtrt_debug.backends.cache import Cache, files_digest, key_of, weights_digest
from onnxtrt_debug.backends.oracle import Verdict
from onnxtrt_debug.backends.probing import Question, put
from onnxtrt_debug.backends.settings import Interface, Settings
from onnxtrt_debug.backends.worker.protocol import Message
from onnxtrt_debug.backends.workers import Workers
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.precision import LOW, low_types, lowered, raised, with_wide_edges
from onnxtrt_debug.graph.types.ranges import Ranges

RangesOf = Callable[[Piece], Sequence[dict[str, Ranges]]]  # for each profile, the ranges of a piece's inputs

LARGE_PIECE = 200  # nodes; the parser takes a while over more, and so does its verbose log


@dataclass
class TensorRT:
    """Parses pieces, and with `settings` builds them too. Variants made by `replace` share the memory."""

    workers: Workers
    folder: Path  # where the pieces' weights lie
    ranges_of: RangesOf | None = None
    settings: Settings | None = None
    cache: Cache | None = None
    verbose_up_to: float = math.inf  # nodes; the parser logs only warnings for a larger piece
    keep_engines: bool = False  # a verdict that passes then names its engine
    defers_repeats: bool = False  # a large piece's failure may then be unconfirmed
    float32: Collection[str] = ()  # outputs of the nodes that a lower precision leaves alone
    float16: Collection[str] = ()  # outputs of the nodes that the builder may not leave in float32, unless held there
    by_flags_alone: bool = False  # only the builder's settings hold the `float32` nodes, and the model is not changed
    memory: dict[str, Verdict] = field(default_factory=dict)
    interface: Interface | None = None  # of the user's model, which input and output formats are about
    timings_folder: Path | None = None  # the cache's, also in a variant that stores no verdicts

    def __post_init__(self) -> None:
        if self.cache:
            self.timings_folder = self.cache.folder

    @property
    def jobs(self) -> int:
        return self.workers.builders if self.settings else self.workers.jobs

    @property
    def picks_precisions(self) -> bool:
        """Whether a precision flag leaves it to the builder which layers are lowered. It decides by timing them."""
        settings = self.settings
        if settings is None or settings.strongly_typed or settings.by_casting:
            return False
        return self.workers.features.has_weak_typing

    def quick(self) -> "TensorRT":
        """The same oracle at optimization level 0, where that is much faster; otherwise this one itself.

        A failure can depend on the level, so its verdicts are hints until this oracle confirms them.
        """
        features = self.workers.features
        if not (self.settings and features.has_timing_cache and features.has_levels):
            return self
        if self.settings.optimization_level == 0:
            return self
        return replace(self, settings=replace(self.settings, optimization_level=0, timing_cache=None))

    def judged(self, piece: Piece) -> ModelProto:
        model = piece.model
        if self.float32 and not self.by_flags_alone:
            for low in low_types(model):
                model = raised(Graph(model, self.folder), low, self.float32)
                if self.interface:
                    model = with_wide_edges(model, low, {*self.interface.inputs, *self.interface.outputs})
        if self.settings and self.settings.precision and self.settings.casts(self.workers.features):
            model = lowered(Graph(model, self.folder), self.settings.precision, self._float32_names())
        return model

    def remember(self, piece: Piece, verdict: Verdict) -> None:
        """Takes for this piece the verdict on one that differed only in where its weights lay."""
        self.memory[self._question(piece).key] = verdict

    def prepare(self, piece: Piece) -> Callable[[bool], Verdict]:
        question = self._question(piece)

        def probe(again: bool) -> Verdict:
            if again:
                return put(self.workers, question, self.keep_engines).verdict
            with self.workers.asking(question.key):
                known = self._recall(question.key)
                if known is None:
                    return self._ask(question)
                if not known.unconfirmed or question.takes_unconfirmed:
                    return known
                verdict = self._ask(question)
                if verdict.passed:
                    self.workers.unrepeated.append(known.message)
                return verdict

        return probe

    def _recall(self, key: str) -> Verdict | None:
        known = self.memory.get(key)
        if known is None and self.cache and self.settings:
            known = self.cache.get(key)
        if known is None or not known.passed or not self.keep_engines:
            return known
        if known.engine and Path(known.engine).exists():
            return known
        spare = self.workers.spare_engines.take(key)
        if spare is None:
            return None
        return self._store(key, replace(known, engine=str(spare)), is_lasting=True)

    def _ask(self, question: Question) -> Verdict:
        verdict, is_lasting = put(self.workers, question, with_engine=self.settings is not None)
        if verdict.engine and not self.keep_engines:
            self.workers.spare_engines.add(question.key, Path(verdict.engine))
            verdict = replace(verdict, engine=None)
        return self._store(question.key, verdict, is_lasting)

    def _store(self, key: str, verdict: Verdict, is_lasting: bool) -> Verdict:
        self.memory[key] = verdict
        if self.cache and self.settings and is_lasting:
            self.cache.put(key, verdict)
        return verdict

    def _question(self, piece: Piece) -> Question:
        features = self.workers.features
        model = self.judged(piece)
        data = piece.data if model is piece.model else model.SerializeToString()
        profiles = self.ranges_of(piece) if self.ranges_of else ()
        build = self._build_request(piece, model, self.settings) if self.settings else None
        if build and self.float32 and "tf32" in features.precision_flags:
            build["flags"]["TF32"] = False  # its rounding is as coarse as float16's
        verbose = len(piece.nodes) <= self.verbose_up_to
        request: Message = {
            "op": "probe",
            "build": build,
            "ranges": [{name: asdict(spans) for name, spans in profile.items()} for profile in profiles],
            "verbose": verbose,
        }
        files = []
        if self.cache and build:
            files = [weights_digest(model, self.folder), files_digest(self.workers.plugins)]
        key = key_of(data, request, features.name, features.version, features.gpu, files)
        request["path"] = str(self.folder / "piece.onnx")
        request["log_in_batches"] = verbose and not build and len(piece.nodes) > LARGE_PIECE
        without_tf32 = self.settings is not None and (self.settings.without_tf32 or bool(self.float32))
        takes_unconfirmed = self.defers_repeats and len(piece.nodes) > LARGE_PIECE
        return Question(key, request, data, without_tf32, self._timing_cache(), takes_unconfirmed)

    def _float32_names(self) -> set[str]:
        """The tensors in `float32`, also by the names that `raised` gives them."""
        return {*self.float32, *(f"{name}.fp32" for name in self.float32)}

    def _build_request(self, piece: Piece, model: ModelProto, settings: Settings) -> Message:
        features = self.workers.features
        interface = self.interface or Interface(piece.inputs, piece.outputs)
        if not ((self.float32 or self.float16) and features.has_weak_typing):
            return settings.request(features, interface)
        # Under the FP16 flag casts hold nothing in float32, so the worker must constrain the layers.
        held = self._float32_names()
        made = {name for node in model.graph.node if node.op_type != "Constant" for name in node.output if name}
        if made <= held and settings.precision in LOW and not self.by_flags_alone:
            plain = replace(settings, precision=None, layer_precisions=None, layer_output_types=None)
            return plain.request(features, interface)
        request = settings.request(features, interface)
        for precision, outputs in (("float32", made & held), ("float16", made.intersection(self.float16) - held)):
            if outputs:
                request[precision] = {"outputs": sorted(outputs), "others": sorted(made - outputs)}
        return request

    def _timing_cache(self) -> Path | None:
        """The user's file, or else ours for this TensorRT, GPU and optimization level."""
        features = self.workers.features
        if not (self.settings and features.has_timing_cache):
            return None
        if self.settings.timing_cache:
            return Path(self.settings.timing_cache)
        key = key_of(b"", features.version, features.gpu, self.settings.optimization_level)
        return (self.timings_folder or self.workers.scratch) / f"{key}.timings"
