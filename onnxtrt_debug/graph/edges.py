"""The type, shape and range of a tensor at which the graph is cut.

Each source is asked only when the cheaper ones leave a gap: the user's word, ONNX's inference, our own rank rules,
runs in onnxruntime, and last a guess from the neighbours. Guesses are remembered, so that no node is blamed for one.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, numpy_helper

from onnxtrt_debug.graph import infer, ops
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.observe import Observer, Sight
from onnxtrt_debug.graph.runtime import CannotRun, Values, check_size, dtype_of
from onnxtrt_debug.graph.samples import Sampler, spanning
from onnxtrt_debug.report import ENDS

Range = dict[str, list[int]]

_ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Greater", "Less"})


@dataclass
class Ranges:
    """What a builder may need for one input. Only TensorRT knows whether it wants the values."""

    shape: Range | None
    values: Range | None


class Edges:
    def __init__(
        self,
        graph: Graph,
        types: infer.Types,
        sampler: Sampler,
        by_hand: infer.Types | None = None,
        may_run: bool = True,
        invalid: Collection[int] = (),
    ) -> None:
        self.graph = graph
        self.sampler = sampler
        self.static = types  # what inference proves; `types` adds what was declared, seen or guessed
        self.types = dict(types)
        self.by_hand = by_hand or {}
        self.may_run = may_run
        self.invalid = invalid
        self.bare = False  # cut tensors get a type but no shape, unless the user gave one
        self.guessed: set[str] = set()
        self.sights: dict[str, Sight] = {}
        self.opaque: set[int] = set()  # nodes that onnxruntime cannot run, once it has been asked
        self._filled = self._refined = False
        for name, value in graph.inputs.items():
            if not infer.is_complete(value.type) and name in sampler.given:
                self.types[name] = infer.tensor_type(infer.elem(value.type), [None] * len(sampler.given[name]["opt"]))
        for name, kind in self.by_hand.items():
            self.types[name] = infer.tensor_type(infer.elem(kind) or infer.elem(types.get(name)), infer.dims(kind))

    def known(self, name: str) -> TypeProto | None:
        """The type as far as it is known without running the model; it may lack a rank."""
        if not self._filled and not infer.is_complete(self.types.get(name)):
            self._filled = True
            self._fill(guess=False)
        kind = self.types.get(name)
        return (
            infer.tensor_type(infer.elem(kind), infer.dims(kind))
            if kind is not None and infer.is_tensor(kind)
            else kind
        )

    def input_type(self, name: str) -> TypeProto | None:
        if name in self.graph.inputs:
            declared: TypeProto = self.graph.inputs[name].type
            return declared
        if self.bare and name not in self.by_hand and infer.is_tensor(self.known(name)):
            return infer.tensor_type(infer.elem(self.known(name)) or TensorProto.FLOAT, None)
        if not infer.is_complete(self.known(name)):
            self.refine()
        return self.known(name)

    def output_type(self, name: str) -> TypeProto | None:
        declared = self.graph.outputs.get(name)
        if declared is not None and declared.type.WhichOneof("value"):
            kind: TypeProto = declared.type
            return kind
        return self.input_type(name)

    def can_cross(self, name: str) -> bool:
        """Whether the tensor can pass between an engine and the outside."""
        kind = self.types.get(name)
        if not infer.elem(kind):
            kind = self.known(name)
        if not infer.is_tensor(kind):
            return False
        fits = kind is None or len(kind.tensor_type.shape.dim) <= ops.MAX_RANK
        return fits and (infer.elem(kind) or TensorProto.FLOAT) in ops.EDGE_TYPES

    def _fill(self, guess: bool) -> None:
        graph, types = self.graph, self.types
        declared = {value.name: value.type for value in (*graph.model.graph.value_info, *graph.outputs.values())}
        for n in graph.live:
            missing = [name for name in graph.makes[n] if not infer.is_complete(types.get(name))]
            if not missing:
                continue
            ready = all(infer.is_complete(types.get(name)) for name in graph.reads[n])
            found = infer.infer_node(graph, n, types) if ready and n not in self.invalid else {}
            for name in missing:
                kind = found.get(name, types.get(name))
                if name in self.by_hand:
                    kind = infer.tensor_type(infer.elem(kind), infer.dims(self.by_hand[name]))
                if not infer.is_complete(kind) and (stated := declared.get(name)) is not None:
                    kind = self._trusted(stated, kind)
                if guess and (not infer.is_complete(kind) or self.guessed.intersection(graph.reads[n])):
                    if name not in self.by_hand:
                        self.guessed.add(name)
                    kind = kind if infer.is_complete(kind) else self._guess(n, name, kind)
                if kind is not None:
                    types[name] = kind

    def _trusted(self, stated: TypeProto, kind: TypeProto | None) -> TypeProto | None:
        """A declared type. In a dynamic model its sizes are often those of the export, so only the rank counts."""
        if not infer.is_tensor(stated):
            return stated
        shape = infer.dims(stated)
        if shape is not None and self.sampler.profile and infer.static_dims(stated) is not None:
            shape = [None] * len(shape)
        return infer.tensor_type(infer.elem(kind) or infer.elem(stated), shape)

    def _guess(self, n: int, name: str, partial: TypeProto | None) -> TypeProto:
        graph = self.graph
        like = [self.types[other] for other in graph.reads[n] if infer.is_complete(self.types.get(other))]
        like = sorted(filter(infer.is_tensor, like), key=lambda kind: not infer.dims(kind))
        for reader in graph.readers.get(name, ()):
            others = [other for other in graph.reads[reader] if other != name]
            target = graph.value(others[0]) if graph.ops[reader] == "Reshape" and others else None
            if target is not None and target.ndim == 1 and target.size and target.min() > 0:
                like.insert(0, infer.tensor_type(0, target.tolist()))
            elif graph.ops[reader] in _ELEMENTWISE and others and infer.is_complete(other := self.types.get(others[0])):
                like.insert(
                    0, infer.tensor_type(infer.elem(other), None if graph.literal(others[0]) else infer.dims(other))
                )
        like = [kind for kind in (partial, *like) if kind is not None]
        shape = next((infer.dims(kind) for kind in like if infer.dims(kind) is not None), [])
        return infer.tensor_type(next(filter(None, map(infer.elem, like)), TensorProto.FLOAT), shape)

    def refine(self) -> bool:
        """Learns what running the model can show. True the first time, when types may have changed."""
        if self._refined:
            return False
        self._refined = self._filled = True
        self._fill(guess=False)
        unsure = {name for name in self.graph.producer if not infer.elem(self.types.get(name))}
        self._fill(guess=True)
        if self.may_run:
            self._observe(unsure)
            self._reconcile()
        return True

    def _observe(self, unsure: set[str]) -> None:
        sampler = self.sampler
        observer = Observer(self.graph, self.types, unsure, self._zeros)
        runs: list[tuple[str, str, Any]] = [("opt", "opt", None)]
        if sampler.profile or self.data_dependent:
            runs += [("min", "min", None), ("max", "max", None)]
        larger = self._larger()
        try:
            for seed, (key, end, profile) in enumerate([*runs, *([("larger", "opt", larger)] if larger else [])]):
                self.opaque = set(observer.opaque)
                sight = observer.see(sampler.sample(end, seed, profile))
                if key == "larger" and observer.opaque != self.opaque:
                    return  # the model does not run at other sizes
                if sight is not None:
                    self.sights[key] = sight
        except CannotRun:
            pass
        self.opaque = observer.opaque

    def _larger(self) -> dict[str, Range] | None:
        """A profile that moves every dynamic dimension that the user's holds still, to show which sizes follow it."""
        profile = {name: dict(ends) for name, ends in self.sampler.profile.items()}
        for name, ends in profile.items():
            declared = infer.dims(self.graph.inputs[name].type)
            if declared is not None and name not in self.sampler.shape_inputs:
                still = zip(declared, ends["min"], ends["opt"], ends["max"], strict=True)
                ends["opt"] = [
                    2 * opt if low == high and not isinstance(d, int) else opt for d, low, opt, high in still
                ]
        return profile if profile != self.sampler.profile else None

    def _reconcile(self) -> None:
        graph = self.graph
        blind = {name for n in self.opaque for name in graph.makes[n] if name in self.guessed}
        blind |= {name for n in graph.downstream(blind) for name in graph.makes[n]}
        unsettled = self.data_dependent | self._following(self._sized_by(list(self.sampler.shape_inputs)))
        for name in graph.producer:
            seen = [sight.shapes[name] for sight in self.sights.values() if name in sight.shapes]
            if not seen or name in self.by_hand or len({len(shape) for shape in seen}) > 1:
                continue
            kind = self.types.get(name)
            before = infer.dims(kind)
            if before is None or len(before) != len(seen[0]) or name in self.guessed:
                before = [None] * len(seen[0])
            settled = len(seen) == len(self.sights) and name not in unsettled
            shape: infer.Dims = []
            for old, sizes in zip(before, zip(*seen, strict=True), strict=True):
                steady = len(set(sizes)) == 1
                if isinstance(old, int):
                    shape.append(sizes[0] if steady else None)
                else:
                    shape.append(sizes[0] if steady and settled and old is None else old)
            observed = next((sight.types[name] for sight in self.sights.values() if name in sight.types), kind)
            self.types[name] = infer.tensor_type(infer.elem(observed), shape)
            if name not in blind:
                self.guessed.discard(name)

    @cached_property
    def shape_sources(self) -> set[int]:
        """The nodes whose output shape depends on data, and not only on other shapes."""
        graph = self.graph
        drawn = [name for n in graph.random for name in graph.makes[n]]
        return self._sized_by([*(name for name in graph.inputs if name not in self.sampler.shape_inputs), *drawn])

    def _sized_by(self, data: list[str]) -> set[int]:
        graph = self.graph
        carriers = graph.downstream(data, lambda n: graph.ops[n] not in ops.SHAPE_READERS)
        values = {*data, *(name for n in carriers for name in graph.makes[n])}
        always = ops.DATA_DEPENDENT | {"If", "Loop"}
        return {
            n for n in carriers if graph.ops[n] in always or values.intersection(ops.shape_operands(graph.nodes[n]))
        }

    @cached_property
    def data_dependent(self) -> set[str]:
        """The tensors whose shape, or value as a shape, may follow from one of those nodes."""
        return self._following(self.shape_sources)

    def _following(self, sources: set[int]) -> set[str]:
        graph = self.graph

        def varies(n: int) -> bool:
            kinds = [self.static.get(name) for name in graph.makes[n]]
            return any(infer.static_dims(kind) is None or infer.elem(kind) in ops.INTEGERS for kind in kinds)

        first = {name for n in sources if varies(n) for name in graph.makes[n]}
        return first | {name for n in graph.downstream(first, varies) for name in graph.makes[n]}

    def data_dependent_axes(self, name: str, length: int) -> list[int]:
        """The positions in a tensor's range that data can move."""
        shape = infer.dims(self.types.get(name)) or []
        if name not in self.data_dependent:
            return []
        return [i for i, size in enumerate(shape) if size is None] if None in shape and len(shape) == length else []

    def ranges(self, name: str, run: bool = True) -> Ranges:
        """The range of an input of a piece. With `run` off, it has only what is known without running the model."""
        sampler = self.sampler
        if name in self.graph.inputs:
            given = sampler.profile.get(name)
            return Ranges(None, given) if name in sampler.shape_inputs else Ranges(given, self._values(name, run))
        stated = self._by_symbols(name)
        if run and (stated is None or infer.elem(self.types.get(name)) in ops.INTEGERS):
            self.refine()
        if infer.static_dims(self.types.get(name)) is not None:
            return Ranges(None, self._values(name, run))
        seen = self._seen(name, "shapes")
        whole = all(end in self.sights and name in self.sights[end].shapes for end in ENDS)
        shape = seen if whole else self._by_symbols(name) or seen
        if shape is None and run:
            shape = self._by_symbols(name, otherwise=1)
        return Ranges(shape, self._values(name, run))

    def _values(self, name: str, run: bool) -> Range | None:
        kind = self.types.get(name)
        sizes = infer.static_dims(kind)
        if not run or infer.elem(kind) not in ops.INTEGERS or sizes is None or np.prod(sizes) > 64:
            return self._seen(name, "values")
        if name in self.graph.inputs:
            return {end: self.sampler.sample("opt")[name].ravel().tolist() for end in ENDS}
        return self._seen(name, "values") or {end: [1] * int(np.prod(sizes)) for end in ENDS}

    def _seen(self, name: str, what: str) -> Range | None:
        tables = [getattr(self.sights[end], what) for end in ("opt", "min", "max") if end in self.sights]
        seen = [table[name] for table in tables if name in table]
        return spanning(seen, seen[0]) if len({len(sizes) for sizes in seen}) == 1 else None

    def _by_symbols(self, name: str, otherwise: int | None = None) -> Range | None:
        symbols: dict[Any, tuple[int, ...]] = self.sampler.symbols(self.sampler.profile)
        columns = []
        for size in infer.dims(self.known(name)) or ():
            if not isinstance(size, int) and size not in symbols and otherwise is None:
                return None
            columns.append((size,) * 3 if isinstance(size, int) else symbols.get(size, (otherwise or 0,) * 3))
        return {end: [column[i] for column in columns] for i, end in enumerate(ENDS)}

    def _zeros(self, name: str, sample: Values) -> Any:
        sizes: dict[Any, int] = {}
        for other, value in self.graph.inputs.items():
            sizes.update(zip(infer.dims(value.type) or (), np.shape(sample[other]), strict=False))
        sizes.pop(None, None)
        kind = self.types.get(name)
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in infer.dims(kind) or ()]
        check_size(name, shape, dtype_of(infer.elem(kind)))
        return np.zeros(shape, dtype_of(infer.elem(kind)))

    def stand_in(self, name: str) -> TensorProto:
        """A constant of the tensor's type and usual shape."""
        kind = self.input_type(name)
        dtype = dtype_of(infer.elem(kind))
        spans = self.ranges(name, run=self._refined)
        shape = (spans.shape or self._by_symbols(name, otherwise=1) or {})["opt"]
        if spans.values and len(spans.values["opt"]) == np.prod(shape):
            return numpy_helper.from_array(np.array(spans.values["opt"], dtype).reshape(shape), name)
        return numpy_helper.from_array(np.full(shape, dtype.kind == "f", dtype), name)
