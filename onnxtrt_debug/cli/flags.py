"""The flags that commands share. Each fills the field of `Options` that has its name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from onnxtrt_debug.cli.parser import Command, Flag
from onnxtrt_debug.options import SHAPE_KEYS, Options

OUTPUT = ("--output", "-o")
Json = Annotated[bool, Flag(None, "Print the result as JSON, alone on standard output.", ("--json",))]


def _flag(kind: Any, metavar: str | None, text: str, *spellings: str) -> Any:
    return Annotated[kind, Flag(metavar, text, spellings)]


_Text, _Texts = str | None, list[str] | None
_FLAGS = {
    "until": _flag(_Text, "STAGE", "Stop after plan, parse, build or run. Default: as far as this machine can go."),
    "shapes": _flag(_Texts, "NAME:DIMS", "Input shapes, like x:1x3x224x224,y:1x8. For a shape tensor, its values."),
    "min_shapes": _flag(_Texts, "NAME:DIMS", "The smallest shapes of the profile.", "--min-shapes", "--minShapes"),
    "opt_shapes": _flag(_Texts, "NAME:DIMS", "Its usual shapes.", "--opt-shapes", "--optShapes"),
    "max_shapes": _flag(_Texts, "NAME:DIMS", "Its largest shapes.", "--max-shapes", "--maxShapes"),
    "inputs": _flag(Path | None, "FILE", "Your own sample inputs: .npz, or Polygraphy's JSON."),
    "fallback_op": _flag(_Texts, "GLOB", "Keep ops of this type out of TensorRT. Repeatable."),
    "fallback_node": _flag(_Texts, "GLOB", "Keep nodes of this name out of TensorRT. Repeatable."),
    "min_segment_size": _flag(int, "N", "Leave segments of fewer nodes outside TensorRT."),
    "cut_shapes": _flag(_Texts, "NAME:DIMS", "Shapes of cut tensors, like boxes:1x-1x4:float32; -1 is dynamic."),
    "shape_propagation": _flag(bool, None, "Whether to run the model to learn the shapes of cut tensors."),
    "plugins": _flag(_Texts, "LIB", "Load a plugin library, or a .py file that registers plugins. Repeatable."),
    "python": _flag(
        _Texts, "PATH", "Use the TensorRT of this Python. The bisect command takes several, and compares them."
    ),
    "timeout": _flag(float, "SECONDS", "After this long on one request, TensorRT or onnxruntime has hung."),
    "jobs": _flag(int | None, "N", "Probes at once. Default: the cores, up to 4; with --check, 1.", "--jobs", "-j"),
    "time_budget": _flag(float | None, "SECONDS", "Stop after this long, with the best result so far."),
    "check": _flag(_Text, "'CMD {}'", "Judge each candidate {} with this command instead of TensorRT; exit 0 passes."),
    "retries": _flag(int, "N", "Run the check command this many more times on each candidate, for a flaky failure."),
    "cache_dir": _flag(
        Path | None, "DIR", "Keep verdicts and engines here, to share them. Default: in the output folder."
    ),
    "precision": _flag(_Text, "NAME", "fp32, tf32, fp16 or bf16. Default: the model's own types, with TF32."),
    "workspace": _flag(_Text, "SIZE", "The builder's workspace limit, like 512M or 2G."),
    "optimization_level": _flag(int | None, "0-5", "The builder's optimization level."),
    "compute_capability": _flag(_Texts, "CC", "Build for this GPU generation, like 8.9. Repeatable."),
    "timing_cache": _flag(Path | None, "FILE", "Read and update this timing cache (classic TensorRT)."),
    "config": _flag(Path | None, "FILE", "A TOML file of builder options, also for single segments."),
    "samples": _flag(int, "N", "Random samples to compare on, besides the ends of the profile."),
    "rtol": _flag(float | None, "X", "The relative tolerance. Default: by precision."),
    "atol": _flag(float | None, "X", "The absolute tolerance. Default: by precision."),
    "cuda": _flag(str, "NAME", "What allocates device memory: cuda-bindings or pycuda."),
}
_JOINED = (*SHAPE_KEYS, "cut_shapes")  # repeatable here, one text in Options

SHAPES = (*SHAPE_KEYS, "inputs")
PARTITION = ("fallback_op", "fallback_node", "min_segment_size", "cut_shapes", "shape_propagation")
WORKER = ("plugins", "python", "timeout")
SEARCH = (*WORKER, "jobs", "time_budget", "cache_dir")
BUILDER = ("precision", "workspace", "optimization_level", "compute_capability", "timing_cache", "config")
COMPARING = ("samples", "rtol", "atol", "cuda")


def with_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags, and hands them to it as its `options` argument."""
    defaults = {field.name: field.default for field in dataclasses.fields(Options)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> int:
            values = {name: given.pop(name) for name in names}
            values.update((name, ",".join(values[name] or ()) or None) for name in _JOINED if name in values)
            return command(**given, options=Options(**values))

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(n, keyword, default=None if defaults[n] == () else defaults[n], annotation=_FLAGS[n])
            for n in names
        ]
        vars(run)["__signature__"] = inspect.Signature([*own, *added])
        return run

    return decorate
