"""If nodes whose branches TensorRT cannot join."""

import numpy as np
from onnx import GraphProto, helper

from onnxtrt_debug.fixes.kinds import BROADCASTING, UNARY
from onnxtrt_debug.fixes.rewrite import Node, Tensor, need, rewrite
from onnxtrt_debug.fixes.site import Site
from onnxtrt_debug.fixes.splice import splice
from onnxtrt_debug.graph import infer, walk

_BRANCHES = ("then_branch", "else_branch")
_RESHAPING = ("Identity", "Squeeze", "Unsqueeze", "Flatten")


@rewrite("If", opens=True, order=-1)
def constant_branch(s: Site) -> list[Tensor]:
    """Keeps only the branch that a constant condition chooses."""
    condition = s.value(s.node.inputs[0])
    need(condition is not None)
    return splice(s, s.attrs[_BRANCHES[not np.any(condition)]], [])


@rewrite("If")
def equal_branch_ranks(s: Site) -> None:
    """Gives both branches one rank, where nothing after them can tell."""
    bodies = [GraphProto(), GraphProto()]
    for body, name in zip(bodies, _BRANCHES, strict=True):
        body.CopyFrom(s.attrs[name])
    ranks = [_ranks(s, body) for body in bodies]
    uneven = [i for i, (a, b) in enumerate(zip(*ranks, strict=True)) if a != b]
    need(uneven)
    readers: dict[int, Node] = {}
    for i in uneven:
        _collect(s, s.node.outputs[i], max(ranks[0][i], ranks[1][i]), readers)
    sources = {_source(body) for body in bodies}
    if len(sources) == 1 and None not in sources and all(r.op == "Reshape" for r in s.node.outputs[0].outputs):
        results = [s.scope.tensor(sources.pop() or "")]  # both only reshape one tensor, as an exported squeeze does
    else:
        for i in uneven:
            lower = int(ranks[1][i] < ranks[0][i])
            _prepend_axes(s, bodies[lower], i, abs(ranks[0][i] - ranks[1][i]))
        results = s.clone(s.node, s.node.inputs, **dict(zip(_BRANCHES, bodies, strict=True)))
    s.replace(s.node, *(None if i in uneven else x for i, x in enumerate(results)))
    twins = {s.node.outputs[i].name: results[i] for i in uneven}
    for node in s.in_order(readers):
        (result,) = s.clone(node, [twins.get(x.name, x) for x in node.inputs])
        passes_on = any(id(reader) in readers for reader in node.outputs[0].outputs) and node.op in UNARY
        twins.update({node.outputs[0].name: result} if passes_on else {})
        s.replace(node, None if passes_on else result)


def _ranks(s: Site, body: GraphProto) -> list[int]:
    facts = s.scope.facts.around(body.node[0].name) if body.node else s.scope.facts
    shapes = [infer.dims(facts.type(value.name) if facts else None) for value in body.output]
    need(None not in shapes, "the ranks of its branches are unknown")
    return [len(shape or ()) for shape in shapes]


def _collect(s: Site, tensor: Tensor, rank: int, found: dict[int, Node]) -> None:
    """The readers up to where leading axes of size 1 make no difference."""
    need(not s.escapes(tensor), f"the rank of '{tensor.name}' shows outside")
    for node in tensor.outputs:
        found[id(node)] = node
        others = [infer.dims(s.type(x)) for x in node.inputs if x is not tensor]
        if node.op in UNARY:
            _collect(s, node.outputs[0], rank, found)
        elif node.op == "Reshape":
            target = s.value(node.inputs[1])
            need(target is None or target.all() or node.attrs.get("allowzero"), "a Reshape copies one of its sizes")
        else:
            whole = node.op.startswith("Reduce") and node.attrs == {"keepdims": 0} and not others
            broadcast = node.op in BROADCASTING and any(len(dims or ()) >= rank for dims in others)
            need(whole or broadcast or node.op == "Size", f"the rank matters to {node.name}")


def _source(body: GraphProto) -> str | None:
    """The outer tensor of which the body's one output is a mere reshaping."""
    name = body.output[0].name
    for node in reversed(body.node):
        if name in node.output and node.op_type in _RESHAPING:
            name = node.input[0]
    return str(name) if len(body.output) == 1 and name in walk.captured(body) else None


def _prepend_axes(s: Site, body: GraphProto, i: int, number: int) -> None:
    name, axes = s.scope.fresh(f"{s.node.name}/Unsqueeze"), list(range(number))
    inputs = [body.output[i].name, *[s.constant(axes, np.int64).name] * (s.opset >= 13)]
    body.node.append(helper.make_node("Unsqueeze", inputs, [name], name, axes=None if s.opset >= 13 else axes))
    body.output[i].name = name
    body.output[i].type.tensor_type.ClearField("shape")
