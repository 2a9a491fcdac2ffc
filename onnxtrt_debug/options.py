"""The settings of a run.

Each field is declared once, with its default, its help and the commands that take it. That makes it a flag of the
command line, an option of the service and a field of its page. `flags.Flag` lists what else a declaration can say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from onnxtrt_debug.flags import NOT_NEGATIVE, POSITIVE, flag, flags_of
from onnxtrt_debug.trtexec_command import read_trtexec

Until = Literal["plan", "parse", "build", "run"]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Cuda = Literal["cuda-bindings", "pycuda"]

SHAPE_KEYS = ("shapes", "min_shapes", "opt_shapes", "max_shapes")

# The groups of commands that share flags.
BISECT = ("bisect",)
COMPARING = ("bisect", "verify", "fix")  # they compare results with onnxruntime's
BUILDING = (*COMPARING, "build")  # they build engines
LOADING = (*BUILDING, "fold")  # they load a model
USING_TENSORRT = (*BUILDING, "pack", "doctor")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of a run. Each field is the command-line flag of the same name."""

    until: Until | None = flag(
        None,
        "STAGE",
        "Stop after plan, parse, build or run. Default: as far as this machine can go.",
        BISECT,
        common=True,
        in_cures=False,
    )

    trtexec: str | None = flag(
        None,
        "'COMMAND'",
        "Take the model, shapes, plugins and builder options from this trtexec command. Other flags win over it.",
        BUILDING,
        local_only="it names paths and libraries",
    )

    # Input shapes, spelt as in trtexec, and sample values.
    shapes: str | None = flag(
        None,
        "NAME:DIMS",
        "Input shapes, like x:1x3x224x224,y:1x8. For a shape tensor, its values.",
        LOADING,
        comma_separated=True,
    )
    min_shapes: str | None = flag(
        None, "NAME:DIMS", "The profile's smallest shapes.", LOADING, comma_separated=True, aliases=("--minShapes",)
    )
    opt_shapes: str | None = flag(
        None, "NAME:DIMS", "The profile's usual shapes.", LOADING, comma_separated=True, aliases=("--optShapes",)
    )
    max_shapes: str | None = flag(
        None, "NAME:DIMS", "The profile's largest shapes.", LOADING, comma_separated=True, aliases=("--maxShapes",)
    )
    inputs: str | Path | None = flag(
        None, "FILE", "Your own sample inputs: .npz, or Polygraphy's JSON file or folder.", LOADING, uploaded=True
    )

    # The partition.
    fallback_op: Sequence[str] = flag((), "GLOB", "Keep ops of this type out of TensorRT.", BISECT, in_cures=False)
    fallback_node: Sequence[str] = flag((), "GLOB", "Keep nodes of this name out of TensorRT.", BISECT, in_cures=False)
    min_segment_size: int = flag(
        1, "N", "Leave segments of fewer nodes outside TensorRT.", BISECT, limit=POSITIVE, in_cures=False
    )
    cut_shapes: str | None = flag(
        None,
        "NAME:DIMS",
        "Shapes of cut tensors, like boxes:1x-1x4:float32; -1 is dynamic.",
        BISECT,
        comma_separated=True,
    )
    shape_propagation: bool = flag(True, None, "Whether to run the model to learn the shapes of cut tensors.", BISECT)

    # TensorRT and the search.
    plugins: Sequence[str | Path] = flag(
        (),
        "LIB",
        "Load a plugin library, or a .py file that registers plugins.",
        USING_TENSORRT,
        local_only="it loads a library",
    )
    python: Sequence[str | Path] = flag(
        (),
        "PATH",
        "Use the TensorRT of this Python. The bisect command takes several, and compares them.",
        USING_TENSORRT,
        local_only="it runs a program",
    )
    timeout: float = flag(
        600.0,
        "SECONDS",
        "After this long on one request, TensorRT or onnxruntime has hung.",
        (*LOADING, "pack"),
        limit=POSITIVE,
    )
    jobs: int | None = flag(
        None,
        "N",
        "Probes at once. Default: the cores, up to 4; one classic builder for each GPU; with --check, 1.",
        BUILDING,
        limit=POSITIVE,
        aliases=("-j",),
        in_cures=False,
    )
    time_budget: float | None = flag(
        None,
        "SECONDS",
        "Stop after this long, with the best result so far.",
        BUILDING,
        limit=POSITIVE,
        common=True,
        in_cures=False,
    )
    cures: bool = flag(
        True,
        None,
        "Whether to try cures. That adds up to 10 s, or half the run's time.",
        (*BISECT, "fix"),
        in_cures=False,
    )
    check: str | None = flag(
        None,
        "'CMD {}'",
        "Judge each candidate {} with this command instead of TensorRT; exit 0 passes.",
        ("bisect", "pack"),
        local_only="it runs a command",
    )
    retries: int = flag(
        0,
        "N",
        "Run the check command this many more times on each candidate, for a flaky failure.",
        BISECT,
        limit=NOT_NEGATIVE,
        local_only="it goes with check",
    )
    cache_dir: str | Path | None = flag(
        None,
        "DIR",
        "Keep verdicts and engines here, to share them. Default: in the output folder.",
        BUILDING,
        in_cures=False,
    )

    # The builder. The fields from `precision` up to `config` are the BUILDER_FLAGS.
    precision: Precision | None = flag(
        None, "NAME", "fp32, tf32, fp16 or bf16. Default: the model's own types, with TF32.", BUILDING, common=True
    )
    no_tf32: bool = flag(False, None, "With fp16 or bf16, turn TF32 off for the layers that stay in float32.", BUILDING)
    workspace: str | None = flag(None, "SIZE", "The builder's workspace limit, like 512M or 2G.", BUILDING, common=True)
    optimization_level: int | None = flag(None, "0-5", "The builder's optimization level.", BUILDING)
    compute_capability: Sequence[str] = flag((), "CC", "Build for this GPU generation, like 8.9.", BUILDING)
    timing_cache: str | Path | None = flag(
        None, "FILE", "Read and update this timing cache (classic TensorRT).", BUILDING
    )
    strongly_typed: bool = flag(False, None, "Build a strongly typed network (TensorRT 10).", BUILDING)
    sparsity: Literal["disable", "enable"] | None = flag(
        None, "WORD", "With enable, use sparse kernels where the weights allow it.", BUILDING
    )
    tactic_sources: str | None = flag(None, "LIST", "Tactic sources to add or remove, like +CUBLAS,-CUDNN.", BUILDING)
    hardware_compatibility: Literal["none", "ampere+", "sameComputeCapability"] | None = flag(
        None, "LEVEL", "Build for other GPUs too: none, ampere+ or sameComputeCapability.", BUILDING
    )
    version_compatible: bool = flag(False, None, "Build engines that later TensorRT versions can load.", BUILDING)
    memory_pools: str | None = flag(None, "POOL:SIZE", "Limits of memory pools, like tacticSharedMem:48K.", BUILDING)
    precision_constraints: Literal["none", "prefer", "obey"] | None = flag(
        None, "WORD", "How layer precisions bind: none, prefer or obey.", BUILDING
    )
    layer_precisions: str | None = flag(
        None, "LAYER:TYPE", "Precisions of layers, like *:fp16,/head/Pow:fp32.", BUILDING
    )
    layer_output_types: str | None = flag(None, "LAYER:TYPE", "Types of layers' outputs, spelt alike.", BUILDING)
    input_formats: str | None = flag(None, "TYPE:FORMAT", "Formats of the model's inputs, like fp16:chw.", BUILDING)
    output_formats: str | None = flag(None, "TYPE:FORMAT", "Formats of the model's outputs, spelt alike.", BUILDING)
    config: str | Path | None = flag(
        None, "FILE", "A TOML file of builder options, also for single segments.", BUILDING, uploaded=True
    )

    # Running and comparing.
    samples: int = flag(
        3, "N", "Random samples to compare on, besides the ends of the profile.", COMPARING, limit=POSITIVE
    )
    rtol: float | None = flag(
        None, "X", "The relative tolerance. Default: by precision.", COMPARING, limit=NOT_NEGATIVE
    )
    atol: float | None = flag(
        None, "X", "The absolute tolerance. Default: by precision.", COMPARING, limit=NOT_NEGATIVE
    )
    cuda: Cuda = flag(
        "cuda-bindings",
        "NAME",
        "What allocates device memory: cuda-bindings or pycuda.",
        (*COMPARING, "pack", "doctor"),
    )

    def __post_init__(self) -> None:
        pasted = read_trtexec(self.trtexec).options if self.trtexec is not None else {}
        if self.shapes:
            pasted.pop("opt_shapes", None)
        for declared in OPTION_FLAGS:
            value = getattr(self, declared.name)
            if value == declared.default:
                value = pasted.get(declared.name, value)
            if declared.repeatable and not declared.comma_separated:
                value = (value,) if isinstance(value, str | Path) else tuple(value or ())
            object.__setattr__(self, declared.name, value)
            declared.check(value)


OPTION_FLAGS = flags_of(Options)

# The options that `backends.settings.Settings` holds. They are also the keys of an options file.
_NAMES = [declared.name for declared in OPTION_FLAGS]
BUILDER_FLAGS = OPTION_FLAGS[_NAMES.index("precision") : _NAMES.index("config")]
