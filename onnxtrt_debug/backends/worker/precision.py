"""Types in a weakly typed network: the builder flags that they need, and layers that are held in one precision."""

from __future__ import annotations

from typing import Any

from .library import Library
from .protocol import TYPE_NAMES, Message

FLOAT_FLAGS = {"HALF": "FP16", "BF16": "BF16"}  # a tensor's type, and the builder flag that allows it

_QUANTIZED_FLAGS = {"INT8", "FP8", "INT4", "FP4"}  # named as the types are
_QUANTIZERS = ("QUANTIZE", "DEQUANTIZE")


def layers_of(network: Any) -> list[Any]:
    return [network.get_layer(i) for i in range(network.num_layers)]


def inputs_of(owner: Any) -> list[Any]:
    """The inputs of a network or a layer. An optional one that is absent is left out."""
    tensors = [owner.get_input(i) for i in range(owner.num_inputs)]
    return [tensor for tensor in tensors if tensor is not None]


def outputs_of(owner: Any) -> list[Any]:
    tensors = [owner.get_output(i) for i in range(owner.num_outputs)]
    return [tensor for tensor in tensors if tensor is not None]


def precision_flags(network: Any) -> set[str]:
    """The builder flags that a weakly typed network needs for the types it holds. Without them sound nodes fail."""
    layers = layers_of(network)
    types = {tensor.dtype.name for tensor in inputs_of(network)}
    for layer in layers:
        types.update(tensor.dtype.name for tensor in outputs_of(layer))
    flags = {flag for name, flag in FLOAT_FLAGS.items() if name in types}
    # With no Q/DQ the INT8 flag would ask for calibration. TensorRT 8 shows quantized tensors as float.
    if any(layer.type.name in _QUANTIZERS for layer in layers):
        flags |= (types & _QUANTIZED_FLAGS) or {"INT8"}
    return flags


def refused_by_trtexec(flags: set[str], version: str) -> set[str]:
    """Those of these precision flags that the trtexec of this version has no spelling for, or refuses together."""
    refused = flags & {"FP4"}
    if version.startswith("10.0."):
        refused |= flags & {"INT4"}
    if {"FP8", "INT8"} <= flags:
        refused.add("FP8")
    return refused


def set_precisions(library: Library, network: Any, config: Any, settings: Message) -> list[str]:
    """Sets what a weakly typed network needs, and what was asked for. Returns trtexec's flags for the same."""
    trt = library.trt
    needed = set(filter(library.has_flag, precision_flags(network)))
    for flag in needed:
        config.set_flag(getattr(trt.BuilderFlag, flag))
    flags = sorted(f"--{flag.lower()}" for flag in needed)

    precisions = _matching(network, settings["layer_precisions"])
    output_types = _matching(network, settings["layer_output_types"])
    constraints = settings["precision_constraints"]
    may_lower = any(flag in needed or flag in settings["flags"] for flag in FLOAT_FLAGS.values())
    if may_lower and settings["float32"]:
        for name in layers_of_nodes(network, settings["float32"]):
            precisions[name] = output_types[name] = ["FLOAT"]
            constraints = "obey"
    for layer in layers_of(network):
        if layer.name in precisions:
            layer.precision = getattr(trt.DataType, precisions[layer.name][0])
        if layer.name in output_types:
            _set_output_types(trt, layer, output_types[layer.name])
    if constraints in ("obey", "prefer"):
        flags.append(f"--precisionConstraints={constraints}")
    if settings["float16"] and ("FP16" in needed or "FP16" in settings["flags"]):
        _lower(trt, network, settings["float16"], {*precisions, *output_types})
        constraints = "prefer"  # some layers have no kernel in float16, and all have one in float32
    if constraints in ("obey", "prefer"):
        config.set_flag(getattr(trt.BuilderFlag, f"{constraints.upper()}_PRECISION_CONSTRAINTS"))
    for flag, chosen in (("--layerPrecisions", precisions), ("--layerOutputTypes", output_types)):
        if chosen:
            flags.append(f"{flag}={','.join(_spell(name, types) for name, types in chosen.items())}")
    return flags


def _lower(trt: Any, network: Any, nodes: Message, typed_already: set[str]) -> None:
    """Sets the layers of these nodes to float16. That is the search's experiment, so trtexec gets no flag for it."""
    names = set(layers_of_nodes(network, nodes)) - typed_already
    for layer in layers_of(network):
        if layer.name in names and layer.type.name != "CONSTANT":
            layer.precision = trt.DataType.HALF


def _set_output_types(trt: Any, layer: Any, types: list[str]) -> None:
    """A single type is meant for all the float outputs, and not for indices such as a TopK's."""
    for position in range(layer.num_outputs):
        tensor = layer.get_output(position)
        if len(types) > 1 and position < len(types):
            layer.set_output_type(position, getattr(trt.DataType, types[position]))
        elif position == 0 or _is_float(tensor):
            layer.set_output_type(position, getattr(trt.DataType, types[0]))


def _spell(layer_name: str, types: list[str]) -> str:
    quoted = f"'{layer_name}'" if ":" in layer_name else layer_name
    return f"{quoted}:{'+'.join(TYPE_NAMES[name] for name in types)}"


def _matching(network: Any, wanted: dict[str, list[str]]) -> dict[str, list[str]]:
    """The types for each layer, as trtexec chooses them: by its name, or by a pattern with one * if it is float."""
    patterns = sorted((name for name in wanted if "*" in name), key=len)  # the most specific one comes last, and wins
    found = {}
    for layer in layers_of(network) if wanted else ():
        for pattern in patterns:
            start, _, end = pattern.partition("*")
            if layer.name.startswith(start) and layer.name[len(start) :].endswith(end) and _computes_in_float(layer):
                found[layer.name] = wanted[pattern]
        if layer.name in wanted:
            found[layer.name] = wanted[layer.name]
    return found


def layers_of_nodes(network: Any, nodes: Message) -> list[str]:
    """The names of the floating-point layers that the parser made for some ONNX nodes, in the network's order.

    `nodes` has their `outputs`, and the `others`, which are the model's other tensors. The parser can make several
    layers for a node, and names only the last one's output, so we walk back from there to the next name.
    """
    layers = layers_of(network)
    producers = {tensor.name: layer for layer in layers for tensor in outputs_of(layer)}
    seen = set(nodes["others"])
    pending = list(nodes["outputs"])
    found = set()
    while pending:
        name = pending.pop()
        if name in seen or name not in producers:
            continue
        seen.add(name)
        layer = producers[name]
        if _computes_in_float(layer) and layer.type.name != "CAST":  # a cast's type is what it is for
            found.add(layer.name)
        pending += [tensor.name for tensor in inputs_of(layer)]
    return [layer.name for layer in layers if layer.name in found]


def _computes_in_float(layer: Any) -> bool:
    """Whether a precision may be set for the layer. It may not where the layer counts, indexes or quantizes."""
    return layer.type.name not in _QUANTIZERS and layer.num_outputs > 0 and _is_float(layer.get_output(0))


def _is_float(tensor: Any) -> bool:
    return tensor is not None and tensor.dtype.name in ("FLOAT", *FLOAT_FLAGS) and not tensor.is_shape_tensor
