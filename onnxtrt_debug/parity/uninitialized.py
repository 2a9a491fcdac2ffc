"""Finds engines whose run depends on memory that TensorRT never initialized.

TensorRT-RTX 1.6.1 does that in the branches of an If with dynamic shapes. Such an engine runs in one process and fails
in the next, so a plain run would clear it, or clear a cure, by chance. glibc can fill all new heap memory with one
byte, which makes the failure certain or takes it away.
"""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from onnxtrt_debug.backends import health
from onnxtrt_debug.backends.engines import Engines, RunFailed
from onnxtrt_debug.backends.oracle import Verdict
from onnxtrt_debug.backends.worker.packages import RTX
from onnxtrt_debug.errors import UnavailableError
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.values import Values

UNINITIALIZED = "uninitialized-memory"

# Values of MALLOC_PERTURB_. New memory holds their complement. The remedy in `causes/findings.toml` gives both.
GARBAGE = 85
ZEROS = 255


@dataclass
class MemoryCheck:
    """The check of one engine. It is made once, on the first sample that fits."""

    engines: Engines
    engine: Path
    model: ModelProto
    is_done: bool = False

    def before_run(self, feeds: Values) -> None:
        """Raises RunFailed if the engine fails on garbage and runs on zeros. Any other failure is left to the run."""
        if self.is_done:
            return
        try:
            failure = self._failure_that_zeros_cure(feeds) if self._applies() else None
        except UnavailableError:  # the GPU may have no room for a second copy of the engine
            failure = None
        if failure is not None:
            raise RunFailed(replace(failure, cause=UNINITIALIZED))
        self.is_done = True

    def _applies(self) -> bool:
        """It costs a process and a load, so it is kept to the kind of engine that is known to need it."""
        if self.engines.workers.features.package != RTX or platform.libc_ver()[0] != "glibc":
            return False
        return any(walk.bodies(node) for node in walk.every_node(self.model))

    def _failure_that_zeros_cure(self, feeds: Values) -> Verdict | None:
        def failure_with(malloc_perturb: int) -> Verdict | None:
            return self.engines.failure_with_filled_heap(self.engine, feeds, malloc_perturb)

        failure = failure_with(GARBAGE)
        if failure is None:
            return None
        # A search meets the same failure in piece after piece. Only the first one needs the controls.
        kind = (UNINITIALIZED, health.kind_to_repeat(failure, set))
        if kind not in self.engines.workers.repeated:
            if failure_with(ZEROS) is not None or failure_with(GARBAGE) is None:
                return None
            self.engines.workers.repeated.add(kind)
        return failure
