"""Copies a body or a function into the graph, in place of the node that ran it."""

from collections.abc import Sequence

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto

from onnxtrt_debug.fixes.lib.rewrite import Tensor
from onnxtrt_debug.fixes.lib.site import Site
from onnxtrt_debug.graph import walk


def splice(site: Site, source: GraphProto, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Adds the body's nodes, reading these inputs, and returns its outputs."""
    scope, body = site.scope, renamed(site, source, inputs)
    scope.stored.update((tensor.name, tensor) for tensor in body.initializer)
    for node in body.node:
        scope.adopt(node)
    return [scope.tensor(value.name) for value in body.output]


def renamed(site: Site, source: GraphProto, inputs: Sequence[Tensor | None] = ()) -> GraphProto:
    """A copy of the body that reads these inputs, and in which all that it defines has a new name."""
    scope, body = site.scope, GraphProto()
    body.CopyFrom(source)
    graphs = walk.graphs(body)
    own = [name for graph in graphs for node in graph.node for name in node.output if name]
    own += [value.name for graph in graphs for value in graph.initializer]
    own += [value.name for graph in graphs[1:] for value in graph.input]
    names = {name: scope.fresh(f"{site.node.name}/{name}") for name in dict.fromkeys(own)}
    for i, formal in enumerate(body.input):
        actual = inputs[i] if i < len(inputs) else None
        names[formal.name] = "" if actual is None else actual.name
    for graph in graphs:
        for node in graph.node:
            node.name = scope.fresh(f"{site.node.name}/{node.name or node.op_type}")
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, value.name)
    return body


def body_of(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The function as a body, with the call's attributes in place of its formal ones."""
    inputs = [ValueInfoProto(name=name) for name in function.input]
    outputs = [ValueInfoProto(name=name) for name in function.output]
    body = GraphProto(node=function.node, input=inputs, output=outputs)
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in walk.nested(body.node):
        for attribute in [a for a in node.attribute if a.ref_attr_name]:
            actual = given.get(attribute.ref_attr_name)
            if actual is None:
                node.attribute.remove(attribute)
            else:
                name = attribute.name
                attribute.CopyFrom(actual)
                attribute.name = name
    return body
