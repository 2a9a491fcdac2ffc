"""The program that `sandbox` starts: ONNX's inference and converter, and onnxruntime. It imports nothing of ours."""

import contextlib
import faulthandler
import os
import pickle
import sys
import threading
import time
from pathlib import Path
from typing import Any

_OPTIONS = {
    "session.use_env_allocators": "1",
    "session.intra_op.allow_spinning": "0",
    "session.disable_prepacking": "1",
}


class Libraries:
    """Each public method answers the request of its name."""

    def __init__(self) -> None:
        import onnx
        import onnxruntime

        self._onnx, self._ort = onnx, onnxruntime
        self._sessions: dict[int, Any] = {}
        self._has_arena = False
        onnxruntime.set_default_logger_severity(4)
        onnx.defs.has("Add")  # registers the ops now, while the parent is still busy

    def infer(self, model: bytes, with_values: bool) -> bytes:
        inferred: bytes = self._onnx.shape_inference.infer_shapes(model, data_prop=with_values).SerializeToString()
        return inferred

    def convert(self, model: bytes, opset: int) -> bytes:
        source = self._onnx.ModelProto.FromString(model)
        converted: bytes = self._onnx.version_converter.convert_version(source, opset).SerializeToString()
        return converted

    def open(self, key: int, model: bytes, folder: str, memory_limit: int) -> tuple[list[str], list[str]]:
        """Makes a session that rewrites nothing, and gives its inputs and outputs. All sessions share one arena."""
        ort = self._ort
        if not self._has_arena:
            memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
            ort.create_and_register_allocator(memory, ort.OrtArenaCfg(memory_limit, 0, -1, -1))
            self._has_arena = True
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        for name, value in {**_OPTIONS, "session.model_external_initializers_file_folder_path": folder}.items():
            options.add_session_config_entry(name, value)
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
        self._sessions[key] = session
        return [value.name for value in session.get_inputs()], [value.name for value in session.get_outputs()]

    def run(self, key: int, feeds: dict[str, Any]) -> Any:
        options = self._ort.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return self._sessions[key].run(None, feeds, options)

    def close(self, keys: list[int]) -> None:
        for key in keys:
            self._sessions.pop(key, None)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _be_expendable()
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    sys.path[:] = sys.argv[1:]
    try:
        libraries = Libraries()
    except Exception as error:
        pickle.dump(("unavailable", repr(error)), answers)
        answers.flush()
        return
    while True:
        name, arguments, seconds = pickle.load(requests)
        faulthandler.dump_traceback_later(seconds, exit=True)  # a clock that needs neither the GIL nor a live parent
        try:
            answer = "done", getattr(libraries, name)(*arguments)
        except Exception as error:  # their exception types share no base
            answer = "failed", str(error)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del arguments, answer


def _be_expendable() -> None:
    """Leaves no core dump, and is the first to go when the machine runs out of memory."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    try:
        serve()
    finally:
        os._exit(0)
