"""Damage to the structure of a model."""

import functools
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

from _fuzzing.damage import FLOATS, NUMBERS, TEXTS
from onnxtrt_debug.graph import walk


@functools.cache
def schemas() -> list[Any]:
    return sorted((s for s in onnx.defs.get_all_schemas() if not s.domain), key=lambda s: s.name)


class Mutator:
    """Each `edit_` method breaks a model in one way that protobuf accepts."""

    def __init__(self, rng: Random, model: ModelProto, folder: Path) -> None:
        self.rng, self.pick, self.model, self.folder = rng, rng.choice, model, folder
        self.nodes = list(walk.every_node(model))
        self.node = rng.choice(self.nodes)
        graphs = [model.graph, *(body for node in self.nodes for body in walk.bodies(node))]
        self.graph = rng.choice(graphs)
        self.value = rng.choice([v for g in graphs for v in (*g.input, *g.input, *g.output)] or [onnx.ValueInfoProto()])
        self.tensor = rng.choice(list(walk.every_tensor(model)) or [TensorProto()])

    def numbers(self) -> list[int]:
        return [self.pick(NUMBERS) for _ in range(self.pick([0, 1, 1, 2, 2, 3, 4, 6, 70]))]

    def earlier_name(self) -> str:
        graph = self.model.graph
        names = [value.name for value in (*graph.input, *graph.initializer)]
        for node in graph.node:
            if node is self.node:
                break
            names += node.output
        return self.pick([*names, ""])

    def edit_inputs(self) -> None:
        names = list(self.node.input)
        self.node.input[:] = self.pick([names[:-1], names[1:], names[::-1], [], [*names, self.earlier_name()]])

    def edit_wiring(self) -> None:
        if self.node.input:
            self.node.input[self.rng.randrange(len(self.node.input))] = self.earlier_name()

    def edit_outputs(self) -> None:
        names = list(self.node.output)
        self.node.output[:] = self.pick([[], [""], ["", *names], [*names, "more"], names[::-1], names * 2])

    def edit_op(self) -> None:
        schema = self.pick(schemas())
        self.node.op_type = schema.name
        wanted = self.rng.randint(schema.min_input, min(schema.max_input, schema.min_input + 3))
        self.node.input[:] = [*self.node.input, *(self.earlier_name() for _ in range(wanted))][:wanted]
        del self.node.attribute[:]
        for name, attribute in sorted(schema.attributes.items()):
            if attribute.required or self.rng.random() < 0.2:
                self.fill(self.node.attribute.add(name=name), int(attribute.type))

    def fill(self, attribute: AttributeProto, kind: int) -> None:
        value = {
            AttributeProto.INT: self.pick(NUMBERS),
            AttributeProto.INTS: self.numbers(),
            AttributeProto.FLOAT: self.pick(FLOATS),
            AttributeProto.FLOATS: FLOATS[: self.pick([0, 2])],
            AttributeProto.STRING: self.pick([*TEXTS, b"\xff", "SAME_UPPER", "...i,i->j"]),
            AttributeProto.STRINGS: TEXTS[:3],
            AttributeProto.TENSOR: self.tensor,
            AttributeProto.GRAPH: onnx.GraphProto(name="empty"),
        }.get(kind)
        if value is not None:
            attribute.CopyFrom(helper.make_attribute(attribute.name, value, attr_type=kind))

    def attribute(self) -> AttributeProto:
        return self.pick([a for node in self.nodes for a in node.attribute] or [AttributeProto()])

    def edit_attribute_value(self) -> None:
        attribute = self.attribute()
        if attribute.ints and self.rng.random() < 0.7:
            attribute.ints[self.rng.randrange(len(attribute.ints))] = self.pick(NUMBERS)
        else:
            self.fill(attribute, attribute.type)

    def edit_attribute_type(self) -> None:
        attribute, kind = self.attribute(), self.rng.randrange(15)
        if self.rng.random() < 0.5:
            self.fill(attribute, kind)
        attribute.type = kind

    def edit_attributes(self) -> None:
        if self.node.attribute and self.rng.random() < 0.5:
            del self.node.attribute[self.rng.randrange(len(self.node.attribute))]
        else:
            self.node.attribute.append(self.attribute())
            self.node.attribute[-1].ref_attr_name = self.pick(["", "", "slope"])

    def edit_dims(self) -> None:
        shape = self.value.type.tensor_type.shape
        if shape.dim and self.rng.random() < 0.6:
            self.pick(shape.dim).dim_value = self.pick(NUMBERS)
        else:
            sizes = self.pick([self.numbers(), [], [2], [1] * 9, [1] * 70, ["a"] * 12])
            self.value.type.CopyFrom(helper.make_tensor_type_proto(self.value.type.tensor_type.elem_type, sizes))

    def edit_type(self) -> None:
        kind = helper.make_tensor_type_proto(self.pick([*range(28), 99, -1]), None)
        if self.rng.random() < 0.6:
            kind.tensor_type.shape.CopyFrom(self.value.type.tensor_type.shape)
        others = [helper.make_sequence_type_proto(kind), helper.make_optional_type_proto(kind), onnx.TypeProto()]
        others += [helper.make_map_type_proto(7, kind), helper.make_sparse_tensor_type_proto(1, [2])]
        self.value.type.CopyFrom(self.pick([kind] * 5 + others))

    def edit_constant(self) -> None:
        tensor = self.tensor
        if data := tensor.int64_data or tensor.float_data:
            data[self.rng.randrange(len(data))] = self.pick(NUMBERS if tensor.int64_data else FLOATS)

    def edit_constant_shape(self) -> None:
        values = np.array(self.pick([self.numbers(), self.pick(NUMBERS), [self.numbers()]]), np.int64)
        dtype = self.pick(["int64"] * 4 + ["int32", "float32", "bool", "uint8", "str"])
        self.tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), self.tensor.name))

    def edit_tensor(self) -> None:
        if self.rng.random() < 0.3:
            self.tensor.data_type = self.pick([*range(28), 99, -1])
        elif self.rng.random() < 0.5:
            self.tensor.dims[:] = self.pick([self.numbers(), [*self.tensor.dims, *[1] * 70]])
        else:
            empty = TensorProto(name=self.tensor.name, data_type=self.tensor.data_type, raw_data=b"")
            empty.dims[:] = [0, *self.numbers()]
            self.tensor.CopyFrom(empty)

    def edit_sparse(self) -> None:
        if stored := self.model.graph.initializer:
            values = numpy_helper.from_array(np.ones(1, np.float32), stored.pop().name)
            indices = numpy_helper.from_array(np.array([self.pick(NUMBERS)]))
            self.model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, self.numbers()))

    def edit_external_data(self) -> None:
        (self.folder / "data.bin").write_bytes(bytes(self.pick([0, 16, 4096])))
        self.tensor.data_location = TensorProto.EXTERNAL
        places = ["data.bin"] * 6 + [*TEXTS, ".", "../data.bin", "model.onnx", str(self.folder / "data.bin")]
        self.tensor.external_data.add(key="location", value=self.pick(places))
        for key in self.rng.sample(["offset", "length", "checksum"], self.pick([0, 1, 2])):
            self.tensor.external_data.add(key=key, value=str(self.pick([*NUMBERS, *TEXTS])))

    def edit_opset(self) -> None:
        owner = self.pick([self.model, self.model, *self.model.functions])
        if owner.opset_import and self.rng.random() < 0.7:
            owner.opset_import[0].version = self.pick([*NUMBERS, *range(1, 28)])
        elif self.rng.random() < 0.5:
            del owner.opset_import[:1]
        else:
            owner.opset_import.add(domain=self.pick(["", "ai.onnx", "com.microsoft"]), version=self.pick(NUMBERS))

    def edit_header(self) -> None:
        self.model.ir_version = self.pick(NUMBERS)

    def edit_name(self) -> None:
        old, new = self.earlier_name(), self.pick(TEXTS)
        setattr(self.node, self.pick(["name", "name", "op_type", "domain", "overload"]), self.pick(TEXTS))
        for names in (names for node in self.nodes for names in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]
        for value in (*self.model.graph.input, *self.model.graph.output, *self.model.graph.initializer):
            value.name = new if value.name == old else value.name

    def edit_graph(self) -> None:
        owner = self.pick([self.graph, *self.model.functions])
        if listed := getattr(owner, self.pick(["input", "output", "node"])):
            listed.append(listed[0]) if self.rng.random() < 0.5 else listed.pop()

    def edit_nesting(self) -> None:
        name = self.earlier_name()
        self.model.graph.input.append(helper.make_tensor_value_info("deep", TensorProto.BOOL, []))
        graph = self.model.graph
        for level in range(self.pick([2, 10, 20, 30, 40])):
            graph.output.add(name=f"deep{level}")
            node = graph.node.add(op_type="If", input=["deep"], output=[f"deep{level}"])
            other = helper.make_node("Identity", [name], [f"other{level}"])
            flat = helper.make_graph([other], "else", [], [onnx.ValueInfoProto(name=other.output[0])])
            node.attribute.append(helper.make_attribute("else_branch", flat))
            graph = node.attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
            graph.name = "then"
        graph.node.add(op_type="Identity", input=[name], output=["deepest"])
        graph.output.add(name="deepest")

    def edit_calls(self) -> None:
        """Functions that each call the next, once or several times; the last may call the first."""
        depth, calls = self.pick([(3, 2), (30, 1), (90, 1), (3000, 1), (40, 2), (12, 10)])
        for level in range(depth):
            callee = f"F{level + 1}" if level + 1 < depth else self.pick(["Relu", "Relu", "F0"])
            domain = "" if callee == "Relu" else "local"
            nodes = [helper.make_node(callee, [f"t{i}"], [f"t{i + 1}"], domain=domain) for i in range(calls)]
            opsets = self.model.opset_import
            self.model.functions.append(
                helper.make_function("local", f"F{level}", ["t0"], [f"t{calls}"], nodes, opsets)
            )
        self.model.graph.node.add(op_type="F0", domain="local", input=[self.earlier_name()], output=["called"])
        self.model.graph.output.add(name="called")

    def edit_growth(self) -> None:
        """A small graph whose tensors, or shapes, multiply at every node."""
        name, times = self.earlier_name(), self.pick([2, 1000, 1000, 1000])
        for level in range(self.pick([1, 6, 6, 40])):
            self.model.graph.node.append(helper.make_node("Concat", [name] * times, [name := f"twice{level}"], axis=0))
        self.model.graph.output.add(name=name)


EDITS = [name for name in vars(Mutator) if name.startswith("edit_")]
EDITS += ["edit_op", "edit_wiring", "edit_attribute_value", "edit_constant", "edit_constant_shape", "edit_dims"] * 3
