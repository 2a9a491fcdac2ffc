"""The edits of a model's interface that may get it past a finding."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from onnx import TensorProto

from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.inputs.interface import outputs_before, outputs_flags
from onnxtrt_debug.graph.io.shape_flags import spell_shapes
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.pipeline.cures.screen import Screen
from onnxtrt_debug.pipeline.fix_edits import Edits
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.text import some

_MOST_VALUES = 8  # of an input that is a setting and not data
_MOST_MARKED = 4
_TRIAL_BOUNDS = {"NonMaxSuppression": 100, "NonZero": 1000, "Compress": 1000, "Range": 1000}
_MOST_NEW_OUTPUTS = 12
_LEAST_SHARE_KEPT = 0.25  # of the nodes, when a model is ended early


class Proposal(NamedTuple):
    edits: Edits
    says: str

    @property
    def flags(self) -> list[str]:
        words = [word for setting in self.edits.set_input for word in ("--set-input", setting)]
        words += outputs_flags(self.edits.outputs)
        words += [word for setting in self.edits.bound for word in ("--bound", setting)]
        if self.edits.freeze_shapes:
            words.append("--freeze-shapes")
        return words


def constant_inputs(types: TensorTypes, nodes: Collection[int]) -> Iterator[Proposal]:
    """Sets the small inputs that steer these nodes: an If's condition, or values that TensorRT needs to know."""
    graph = types.graph
    cutter = Cutter(graph, types)
    steering: set[str] = set()
    for n in nodes:
        steering |= cutter.value_chain(n).starts
        conditions = graph.nodes[n].input[:1] if graph.ops[n] in ("If", "Loop") else graph.reads[n][1:]
        steering |= graph.values_behind([name for name in conditions if name])
    names = [name for name in graph.inputs if name in steering and _is_a_setting(types, name)]
    if not names:
        return
    sample = types.sampler.sample("opt")
    switches = [name for name in names if infer.elem(graph.inputs[name].type) == TensorProto.BOOL]
    for switch in ("0", "1") if switches else ("",):
        values = {name: switch if name in switches else ",".join(map(str, sample[name].flat)) for name in names}
        settings = [f"{name}={value}" for name, value in values.items()]
        says = f"The fault is gone with {some(names, 4)} made constant. Put in the value that you use."
        yield Proposal(Edits(set_input=settings), says)


def _is_a_setting(types: TensorTypes, name: str) -> bool:
    kind = types.graph.inputs[name].type
    shape = infer.static_dims(kind)
    return shape is not None and 0 < math.prod(shape) <= _MOST_VALUES and infer.elem(kind) != TensorProto.STRING


def frozen_shapes(types: TensorTypes) -> Iterator[Proposal]:
    sampler = types.sampler
    dynamic = [name for name in sampler.profile if name not in sampler.shape_inputs]
    if dynamic:
        shapes = some([spell_shapes({name: sampler.profile[name]}, "opt") for name in dynamic], 3)
        says = f"The fault is gone with the shapes {shapes} written into the model. Choose others with --shapes."
        yield Proposal(Edits(freeze_shapes=True), says)


def bounds(types: TensorTypes, nodes: Collection[int]) -> Iterator[Proposal]:
    """Bounds the results of these nodes, if they all have a size that depends on data."""
    graph = types.graph
    if nodes and all(n in types.dependence.sources and graph.ops[n] in _TRIAL_BOUNDS for n in nodes):
        settings = [f"{graph.makes[n][0]}={_TRIAL_BOUNDS[graph.ops[n]]}" for n in sorted(nodes)]
        says = "The fault is gone with a fixed size, padded outputs and a count. Put in the largest size you expect."
        yield Proposal(Edits(bound=settings), says)


def marked_outputs(screen: Screen, is_build_fault: bool) -> Iterator[Proposal]:
    """TensorRT cannot fuse across a tensor that is an output."""
    types, graph, piece = screen.oracles.types, screen.oracles.types.graph, screen.piece
    made = [name for n in reversed(piece.nodes) if graph.ops[n] != "Constant" for name in graph.makes[n]]
    read = {name for node in piece.model.graph.node for name in walk.reads(node)}
    usable = [name for name in made if name in read and name not in piece.outputs and types.can_cross(name)]
    for name in usable[:_MOST_MARKED]:
        if not is_build_fault or screen.builds(outputs=[name]):
            says = f"It works with '{name}' as one more output, which keeps TensorRT from fusing across it."
            yield Proposal(Edits(outputs=[*graph.outputs, name]), says)


def earlier_end(types: TensorTypes, nodes: Collection[int]) -> Iterator[Proposal]:
    """Ends the model before these nodes, unless too little of it would be left."""
    graph = types.graph
    computing = graph.upstream(graph.outputs) - Cutter(graph, types).copied_nodes
    outputs, ends, dropped = outputs_before(types, nodes, computing)
    if not 0 < len(ends) <= _MOST_NEW_OUTPUTS or not all(map(types.can_cross, ends)):
        return

    def size(members: Collection[int]) -> int:
        return sum(len(list(walk.nested([graph.nodes[n]]))) for n in members)

    left_out = size(dropped & computing)
    if size(computing - dropped) >= _LEAST_SHARE_KEPT * size(computing):
        rest = f"Run the rest ({left_out} of its nodes) outside the engine."
        says = f"The fault is gone when the model ends at {some(ends, 4)}. {rest}"
        yield Proposal(Edits(outputs=outputs), says)
