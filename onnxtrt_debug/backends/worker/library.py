"""Starts whichever TensorRT is installed, loads plugins, and tells what it can do."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import runpy
from typing import Any

from .device import find_gpu
from .log import Log
from .protocol import Message, Refusal

BACKENDS = ("tensorrt", "tensorrt_rtx")  # in order of preference


def installed() -> list[str]:
    return [name for name in BACKENDS if importlib.util.find_spec(name)]


class Library:
    def __init__(self, name: str, plugins: list[str], log: Log) -> None:
        self.name = name
        self.errors = log.errors
        try:
            self.trt: Any = importlib.import_module(name)
        except Exception as error:
            raise Refusal("unavailable", f"{name} cannot be imported: {error}") from error
        self.logger = log.logger(self.trt)  # TensorRT keeps the first logger for the life of the process
        self.quiet_logger = self.trt.Logger(self.trt.Logger.WARNING)
        try:
            self.builder = self.trt.Builder(self.logger)
        except (TypeError, RuntimeError) as error:  # pybind11's way of saying that the factory gave nothing
            said = self.errors[0] if self.errors else log.last_warning  # TensorRT 8 only warns
            why = "it needs a working NVIDIA GPU and driver" + (f" ({said.partition('. ')[0]})" if said else "")
            raise Refusal("unavailable", f"{name} {self.trt.__version__} cannot start: {why}") from error
        self.has_strong_typing = hasattr(self.trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
        self.has_weak_typing = self._has_weak_typing()
        self.trt.init_libnvinfer_plugins(self.logger, "")
        self._plugins = [self._load_plugin(path) for path in plugins]

    def _has_weak_typing(self) -> bool:
        """Asks a network, because TensorRT-RTX 1.4 has the precision flags and yet is always strongly typed."""
        if not (self.has_strong_typing and self.has_flag("FP16")):
            return self.has_flag("FP16")
        return not self.builder.create_network(0).get_flag(self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)

    def _load_plugin(self, path: str) -> Any:
        try:
            if path.endswith(".py"):
                return runpy.run_path(path)
            library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)  # older plugins register themselves as they load
        except Exception as error:
            raise Refusal("usage", f"Cannot load the plugin {path}: {error}. Build it for this TensorRT.") from error
        listed = hasattr(library, "getCreators") or hasattr(library, "getPluginCreators")
        if listed and not self.trt.get_plugin_registry().load_library(path):
            why = self.errors[-1] if self.errors else "it gave no reason"
            if "already" not in why:
                raise Refusal("usage", f"TensorRT refuses the plugin {path}: {why}")
        return library

    def has_flag(self, flag: str) -> bool:
        return hasattr(self.trt.BuilderFlag, flag)

    def describe(self) -> Message:
        config = self.trt.IBuilderConfig
        targets = getattr(getattr(self.trt, "ComputeCapability", None), "__members__", {})
        precisions = ("FP16", "BF16", "TF32") if self.has_weak_typing else ("TF32",)
        return {
            "name": self.name,
            "version": self.trt.__version__,
            "gpu": find_gpu(),
            "precision_flags": [flag.lower() for flag in precisions if self.has_flag(flag)],
            "has_bf16": hasattr(self.trt.DataType, "BF16"),
            "targets": [name[2:] for name in targets if name.startswith("SM")],
            "has_levels": hasattr(config, "builder_optimization_level"),
            "has_timing_cache": not targets,  # where kernels are chosen at run time, nothing is timed
        }
