"""If nodes whose branches TensorRT cannot join."""

import numpy as np
from onnx import GraphProto, helper

from onnxtrt_debug.fixes.lib.ranks import RESHAPING, RankBlindReaders
from onnxtrt_debug.fixes.lib.rewrite import Tensor, need, rewrite
from onnxtrt_debug.fixes.lib.site import Site
from onnxtrt_debug.fixes.lib.splice import renamed, splice
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.branches import with_one_output
from onnxtrt_debug.graph.types import infer

_BRANCHES = ("then_branch", "else_branch")


@rewrite("If", attributes=_BRANCHES, causes=["unsupported-op"], opens=True, order=-1)
def constant_branch(site: Site) -> list[Tensor]:
    """Keeps only the branch that a constant condition chooses."""
    condition = site.value(site.node.inputs[0])
    need(condition is not None)
    branch = "then_branch" if np.any(condition) else "else_branch"
    return splice(site, site.attrs[branch], [])


@rewrite("If", attributes=_BRANCHES, causes=["if-branch-mismatch"])
def equal_branch_ranks(site: Site) -> None:
    """Gives both branches one rank, where nothing after them can tell."""
    bodies = [GraphProto(), GraphProto()]
    for body, name in zip(bodies, _BRANCHES, strict=True):
        body.CopyFrom(site.attrs[name])
    then_body, else_body = bodies
    then_ranks, else_ranks = _ranks(site, then_body), _ranks(site, else_body)
    uneven = [i for i, (a, b) in enumerate(zip(then_ranks, else_ranks, strict=True)) if a != b]
    need(uneven)
    readers = RankBlindReaders(site)
    for i in uneven:
        readers.follow(site.node.outputs[i], max(then_ranks[i], else_ranks[i]))
    sources = {_source(body) for body in bodies}
    if len(sources) == 1 and None not in sources and all(r.op == "Reshape" for r in site.node.outputs[0].outputs):
        results = [site.scope.tensor(sources.pop() or "")]  # both only reshape one tensor, as an exported squeeze does
    else:
        for i in uneven:
            lower = else_body if else_ranks[i] < then_ranks[i] else then_body
            _prepend_axes(site, lower, i, abs(then_ranks[i] - else_ranks[i]))
        results = site.clone(site.node, site.node.inputs, then_branch=then_body, else_branch=else_body)
    site.replace(site.node, *(None if i in uneven else x for i, x in enumerate(results)))
    readers.redirect({site.node.outputs[i].name: results[i] for i in uneven})


@rewrite(
    "If",
    attributes=_BRANCHES,
    causes=["wrong-shape", "wrong-values"],
    suggest_if=lambda blame: any(len(node.output) > 1 for node in blame.nodes),
    order=1,
    note="Each If repeats the nodes and weights that its output needs.",
)
def if_per_output(site: Site) -> list[Tensor]:
    """Uses one If for each output, since TensorRT 8 mixes up the outputs of an If."""
    need(len(site.node.outputs) > 1)
    results = []
    for position in range(len(site.node.outputs)):
        branches = {name: renamed(site, with_one_output(site.attrs[name], position)) for name in _BRANCHES}
        results.append(site.If(site.node.inputs[0], **branches))
    return results


def _ranks(site: Site, body: GraphProto) -> list[int]:
    facts = site.scope.facts.around(body.node[0].name) if body.node else site.scope.facts
    shapes = [infer.dims(facts.type(value.name) if facts else None) for value in body.output]
    need(None not in shapes, "the ranks of its branches are unknown")
    return [len(shape or ()) for shape in shapes]


def _source(body: GraphProto) -> str | None:
    """The outer tensor of which the body's one output is a mere reshaping."""
    name = body.output[0].name
    for node in reversed(body.node):
        if name in node.output and node.op_type in RESHAPING:
            name = node.input[0]
    return str(name) if len(body.output) == 1 and name in walk.captured(body) else None


def _prepend_axes(site: Site, body: GraphProto, i: int, number: int) -> None:
    name, axes = site.scope.fresh(f"{site.node.name}/Unsqueeze"), list(range(number))
    data = body.output[i].name
    if site.opset >= 13:
        body.node.append(helper.make_node("Unsqueeze", [data, site.constant(axes, np.int64).name], [name], name))
    else:
        body.node.append(helper.make_node("Unsqueeze", [data], [name], name, axes=axes))
    body.output[i].name = name
    body.output[i].type.tensor_type.ClearField("shape")
