"""The settings of a run. Each field is the command-line flag of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from onnxtrt_debug.errors import InputError

Until = Literal["plan", "parse", "build", "run"]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Cuda = Literal["cuda-bindings", "pycuda"]

SHAPE_KEYS = ("shapes", "min_shapes", "opt_shapes", "max_shapes")


@dataclass(frozen=True, kw_only=True)
class Options:
    until: Until | None = None

    # Input shapes, spelt as in trtexec, and sample values.
    shapes: str | None = None
    min_shapes: str | None = None
    opt_shapes: str | None = None
    max_shapes: str | None = None
    inputs: str | Path | None = None

    # The partition.
    fallback_op: Sequence[str] = ()
    fallback_node: Sequence[str] = ()
    min_segment_size: int = 1
    cut_shapes: str | None = None
    shape_propagation: bool = True

    # TensorRT and the search.
    plugins: Sequence[str | Path] = ()
    python: Sequence[str | Path] = ()
    timeout: float = 600.0
    jobs: int | None = None
    time_budget: float | None = None
    check: str | None = None
    retries: int = 0
    cache_dir: str | Path | None = None

    # The builder.
    precision: Precision | None = None
    workspace: str | None = None
    optimization_level: int | None = None
    compute_capability: Sequence[str] = ()
    timing_cache: str | Path | None = None
    config: str | Path | None = None

    # Running and comparing.
    samples: int = 3
    rtol: float | None = None
    atol: float | None = None
    cuda: Cuda = "cuda-bindings"

    def __post_init__(self) -> None:
        for name in ("fallback_op", "fallback_node", "plugins", "python", "compute_capability"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str | Path) else tuple(value or ()))
        for name, choices in (("until", Until), ("precision", Precision), ("cuda", Cuda)):
            if getattr(self, name) not in (None, *get_args(choices)):
                self._refuse(name, f"one of {', '.join(get_args(choices))}")
        for name in ("min_segment_size", "timeout", "jobs", "time_budget", "samples"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) <= 10**6:
                self._refuse(name, "above 0 and at most 1,000,000")
        for name in ("retries", "rtol", "atol"):
            if getattr(self, name) is not None and not getattr(self, name) >= 0:
                self._refuse(name, "0 or more")

    def _refuse(self, name: str, wanted: str) -> None:
        raise InputError(f"--{name.replace('_', '-')} must be {wanted}, not {getattr(self, name)!r}.")
