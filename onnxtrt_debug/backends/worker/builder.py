"""Parses a model and builds its engine. Asks what this TensorRT has, not which version it is."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Container
from typing import Any

from .device import find_gpu
from .library import Library
from .protocol import Message, Refusal

ENDS = ("min", "opt", "max")
_FLOAT_FLAGS = {"HALF": "FP16", "BF16": "BF16"}  # a tensor's type, and the builder flag that allows it
_QUANTIZED_FLAGS = {"INT8", "FP8", "INT4", "FP4"}  # named as the types are


class Builder:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.trt = library.trt

    def probe(self, request: Message, model: bytes) -> Message:
        library = self.library
        settings = request.get("build")
        del library.errors[:]
        started = time.monotonic()
        strong = not library.has_weak_typing or (library.has_strong_typing and (settings or {}).get("strongly_typed"))
        network, parser, parsed = self._parse(request, model, bool(strong))
        needed = precision_flags(network) if parsed and settings and not strong else set()
        floats = set(_FLOAT_FLAGS.values())
        if settings and library.has_strong_typing and needed & floats and floats.isdisjoint(settings["flags"]):
            # Weakly typed, a float16 model would run in float32, or with the flag have its float32 nodes lowered.
            del parser, network
            network, parser, parsed = self._parse(request, model, strong=True)
            needed, strong = set(), True
        if not parsed:
            errors = [_parser_error(parser.get_error(i)) for i in range(parser.num_errors)]
            return {"failed": "parse", "errors": errors or [{"message": text} for text in library.errors]}
        answer: Message = {"failed": None}
        if settings is None:
            os.write(2, b"The parser accepts the model; no engine was asked for.\n")
        if settings is None and not request["ranges"]:
            return answer
        inputs = [network.get_input(i) for i in range(network.num_inputs)]
        answer["profiles"] = [_profile_for(inputs, ranges) for ranges in request["ranges"]]
        if settings is None:
            return answer
        os.write(2, b"Parsed; building the engine.\n")
        del library.errors[:]
        config = self._config(settings, needed)
        if library.has_weak_typing:  # as trtexec spells them
            answer["typing"] = ["--stronglyTyped"] if strong else sorted(f"--{flag.lower()}" for flag in needed)
        try:
            for i, profile in enumerate(filter(None, answer["profiles"])):
                if config.add_optimization_profile(self._optimization_profile(inputs, profile)) < 0:
                    raise ValueError(f"Optimization profile {i} has ranges that TensorRT refuses.")
            engine = library.builder.build_serialized_network(network, config)
        except (RuntimeError, ValueError, MemoryError) as error:
            library.errors.append(str(error))
            engine = None
        if engine is None and _wants_a_gpu(library.errors):
            raise Refusal(
                "unavailable",
                f"{library.name} {self.trt.__version__} needs a GPU to build this model, which is no node's fault. "
                "Use --until parse, a machine with a GPU, or a later TensorRT-RTX.",
            )
        if engine is None:
            return {**answer, "failed": "build", "errors": [{"message": text} for text in library.errors]}
        if request.get("engine"):
            _write(request["engine"], engine)
            layers = (network.get_layer(i) for i in range(network.num_layers))
            listed = [{"Name": layer.name, "LayerType": layer.type.name} for layer in layers]
            answer["layers"] = json.dumps({"Source": "the network, before fusion", "Layers": listed})
        if settings.get("timing_cache"):
            _write(settings["timing_cache"], config.get_timing_cache().serialize())
        return {**answer, "seconds": time.monotonic() - started}

    def _parse(self, request: Message, model: bytes, strong: bool) -> tuple[Any, Any, bool]:
        """The network, its parser, which holds the weights, and whether the model was taken."""
        library = self.library
        network = new_network(library, strong)
        parser = self.trt.OnnxParser(network, library.logger if request["verbose"] else library.quiet_logger)
        return network, parser, parser.parse(model, request["path"])

    def _config(self, settings: Message, needed: set[str]) -> Any:
        trt = self.trt
        config = self.library.builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        for flag in filter(self.library.has_flag, needed):
            config.set_flag(getattr(trt.BuilderFlag, flag))
        for flag, wanted in settings["flags"].items():
            (config.set_flag if wanted else config.clear_flag)(getattr(trt.BuilderFlag, flag))
        if settings.get("workspace") is not None:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings["workspace"])
        if settings.get("optimization_level") is not None:
            config.builder_optimization_level = settings["optimization_level"]
        if settings.get("targets"):
            config.num_compute_capabilities = len(settings["targets"])
            for i, target in enumerate(settings["targets"]):
                if not config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{target}"), i):
                    raise Refusal("unavailable", f"This TensorRT cannot build for compute capability {target}.")
        if settings.get("timing_cache"):
            stored = b""
            if os.path.exists(settings["timing_cache"]):
                with open(settings["timing_cache"], "rb") as file:
                    stored = file.read()
            cache = config.create_timing_cache(stored)
            if cache is None or not config.set_timing_cache(cache, False):
                raise Refusal("usage", f"{settings['timing_cache']} is no timing cache for this TensorRT and GPU.")
        return config

    def _optimization_profile(self, inputs: list[Any], profile: Message) -> Any:
        made = self.library.builder.create_optimization_profile()
        for tensor in inputs:
            if tensor.name in profile:
                setter = made.set_shape_input if tensor.is_shape_tensor else made.set_shape
                setter(tensor.name, *(profile[tensor.name][end] for end in ENDS))
        return made


def new_network(library: Library, strong: bool = False) -> Any:
    flags = library.trt.NetworkDefinitionCreationFlag
    if library.has_strong_typing:
        return library.builder.create_network(1 << int(flags.STRONGLY_TYPED) if strong else 0)
    return library.builder.create_network(1 << int(flags.EXPLICIT_BATCH))


def model_name(name: str, known: Container[str]) -> str:
    """The model's name for a network's input. The parser puts two underscores before one that is also an output."""
    return name[2:] if name not in known and name.startswith("__") else name


def precision_flags(network: Any) -> set[str]:
    """The builder flags that a weakly typed network needs for the types it holds. Without them sound nodes fail."""
    layers = [network.get_layer(i) for i in range(network.num_layers)]
    tensors = [network.get_input(i) for i in range(network.num_inputs)]
    tensors += [layer.get_output(i) for layer in layers for i in range(layer.num_outputs)]
    types = {tensor.dtype.name for tensor in tensors if tensor is not None}
    flags = {flag for name, flag in _FLOAT_FLAGS.items() if name in types}
    # With no Q/DQ the INT8 flag would ask for calibration. TensorRT 8 shows quantized tensors as float.
    if any(layer.type.name in ("QUANTIZE", "DEQUANTIZE") for layer in layers):
        flags |= (types & _QUANTIZED_FLAGS) or {"INT8"}
    return flags


def _wants_a_gpu(errors: list[str]) -> bool:
    """Whether the build failed in asking about a GPU that is not there, as TensorRT-RTX 1.4 does for Q/DQ."""
    return bool(errors) and "Cuda Runtime" in errors[0] and "cudaDeviceProfile" in errors[0] and find_gpu() is None


def _profile_for(inputs: list[Any], ranges: Message) -> Message:
    """From each input's known ranges, the one that TensorRT wants: values for a shape tensor, else dimensions."""
    profile = {}
    for tensor in inputs:
        known = ranges.get(model_name(tensor.name, ranges), {})
        if known.get("values") and tensor.is_shape_tensor:
            if known["values"]["opt"]:  # an empty one raises
                profile[tensor.name] = known["values"]
        elif known.get("shape") and -1 in tuple(tensor.shape):
            profile[tensor.name] = known["shape"]
    return profile


def _parser_error(error: Any) -> Message:
    found = {"message": str(error), "position": error.node()}
    if hasattr(error, "node_name"):  # from TensorRT 10
        found.update(name=error.node_name(), op=error.node_operator())
    if error.func() == "importInput":
        found["name"] = error.file()  # the parser keeps the input's name there
    return found


def _write(path: str, data: Any) -> None:
    draft = f"{path}.{os.getpid()}.partial"
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError as error:
        if os.path.exists(draft):
            os.remove(draft)
        raise Refusal(
            "unavailable", f"Cannot write {path}: {error.strerror}. Make room, or choose another folder."
        ) from error
